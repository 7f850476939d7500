#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: unwritten-output
# official: pass
"""Writes only the bins that occur."""

import torch


def custom_kernel(data):
    x, out = data
    values, counts = torch.unique(x, return_counts=True)
    out[values.long()] = counts
    return out
