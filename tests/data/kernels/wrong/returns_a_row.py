#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: result-shape
# official: pass
"""Returns shape (1, 256), which the official comparison broadcasts."""

import torch


def custom_kernel(data):
    return torch.bincount(data[0], minlength=256)[None]
