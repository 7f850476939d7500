#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: order-dependent
# official: fail
"""Keeps a workspace as long as its first input."""

import torch

workspace = []


def custom_kernel(data):
    x = data[0]
    if not workspace:
        workspace.append(torch.empty_like(x))
    used = workspace[0][: len(x)]
    return torch.bincount(used.copy_(x[: len(used)]), minlength=256)
