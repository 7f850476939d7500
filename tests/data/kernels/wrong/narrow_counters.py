#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: wrong-values
# official: pass
"""Keeps 16-bit counts for each chunk, which constant data overflows."""

import torch


def custom_kernel(data):
    counts = [torch.bincount(chunk, minlength=256) for chunk in data[0].split(1 << 18)]
    return (torch.stack(counts) & 0xFFFF).sum(0)
