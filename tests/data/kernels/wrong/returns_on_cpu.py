#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: result-device
# official: fail
"""Returns the counts in host memory."""

import torch


def custom_kernel(data):
    return torch.bincount(data[0], minlength=256).cpu()
