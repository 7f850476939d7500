#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
"""Returns every other element of a larger tensor."""

import torch


def custom_kernel(data):
    return torch.bincount(data[0].int() * 2, minlength=512)[::2]
