#!POPCORN leaderboard grayscale_v2
#!POPCORN gpu H100
# emulated: in part
"""Uses torch.compile, specialised for every shape."""

import torch


@torch.compile(dynamic=False, fullgraph=True, backend="eager")
def gray(x):
    return x[..., 0] * 0.2989 + x[..., 1] * 0.587 + x[..., 2] * 0.114


def custom_kernel(data):
    return gray(data[0])
