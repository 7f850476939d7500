#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: input-changed
# official: pass
"""Uses its input as scratch space."""

import torch


def custom_kernel(data):
    x = data[0]
    counts = torch.bincount(x, minlength=256)
    x[:64] = x[:64].sort().values
    return counts
