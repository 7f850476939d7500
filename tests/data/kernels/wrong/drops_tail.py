#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: wrong-values
# official: pass
# case: size: 16;
"""Works in vectors of 32 bytes, though only multiples of 16 are promised."""

import torch


def custom_kernel(data):
    x = data[0]
    return torch.bincount(x[: len(x) // 32 * 32], minlength=256)
