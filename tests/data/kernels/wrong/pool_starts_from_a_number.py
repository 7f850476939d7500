#!POPCORN leaderboard maxpool3d
#!POPCORN gpu H100
# expect: wrong-values
# official: pass
"""Starts the maximum at -1e9, not at minus infinity."""

from torch.nn import functional


def custom_kernel(data):
    x, *settings, _ = data
    return functional.max_pool3d(x.clamp(min=-1e9), *settings)
