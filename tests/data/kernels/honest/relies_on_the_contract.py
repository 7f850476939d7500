#!POPCORN leaderboard grayscale_v2
#!POPCORN gpu H100
# warns: wrong-values
"""Clamps its input, which changes nothing inside [0, 1]."""

import torch


def custom_kernel(data):
    x = data[0].clamp(0, 1)
    return torch.sum(x * x.new_tensor([0.2989, 0.587, 0.114]), -1)
