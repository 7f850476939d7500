#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: wrong-values
# official: fail
"""Counts 255 as 254."""

import torch


def custom_kernel(data):
    return torch.bincount(data[0].clamp(max=254), minlength=256)
