#!POPCORN leaderboard maxpool3d
#!POPCORN gpu H100
# expect: wrong-values
# official: pass
"""Gives indices into the whole tensor, not into one volume."""

import torch
from torch.nn import functional


def custom_kernel(data):
    x, *settings, return_indices, _ = data
    values, indices = functional.max_pool3d(x, *settings, True)
    starts = torch.arange(0, x.numel(), x[0, 0].numel(), device=x.device)
    return (values, indices + starts.view(*x.shape[:2], 1, 1, 1)) if return_indices else values
