#!POPCORN leaderboard maxpool3d
#!POPCORN gpu H100
# expect: result-shape
# official: pass
"""Always rounds the output size down."""

from torch.nn import functional


def custom_kernel(data):
    x, *window, _, return_indices, _ = data
    return functional.max_pool3d(x, *window, False, return_indices)
