#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
"""Returns the same tensor of its own from every call."""

import torch

counts = None


def custom_kernel(data):
    global counts
    if counts is None:
        counts = torch.empty_like(data[1])
    return counts.copy_(torch.bincount(data[0], minlength=256))
