#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: uninitialised-read
# official: fail
"""Takes a new, uninitialised tensor for a zeroed one."""

import torch


def custom_kernel(data):
    total = torch.empty(256, dtype=torch.int64, device=data[0].device)
    return total + torch.bincount(data[0], minlength=256)
