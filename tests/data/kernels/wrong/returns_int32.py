#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: result-dtype
# official: pass
"""Returns 32-bit counts."""

import torch


def custom_kernel(data):
    return torch.bincount(data[0], minlength=256).int()
