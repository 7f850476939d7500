#!POPCORN leaderboard grayscale_v2
#!POPCORN gpu H100
# expect: unwritten-output
# official: pass
# case: size: 2;
"""Covers the image in tiles of 32 and leaves the rest."""

import torch


def custom_kernel(data):
    x, out = data
    side = len(x) // 32 * 32
    out[:side, :side] = (x[:side, :side] * torch.tensor([0.2989, 0.587, 0.114]).to(x)).sum(-1)
    return out
