#!POPCORN leaderboard grayscale_v2
#!POPCORN gpu H100
# emulated: in part
# needs: gpu
"""Uses torch.compile as most entries do."""

import torch


@torch.compile
def gray(x):
    return x[..., 0] * 0.2989 + x[..., 1] * 0.587 + x[..., 2] * 0.114


def custom_kernel(data):
    return gray(data[0])
