#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
#!POPCORN gpus H100
# expect: header-rejected
# official: fail
"""Names its GPU twice."""

import torch


def custom_kernel(data):
    return torch.bincount(data[0], minlength=256)
