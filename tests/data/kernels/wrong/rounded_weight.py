#!POPCORN leaderboard grayscale_v2
#!POPCORN gpu H100
# expect: near-tolerance
# verdict: pass
# official: pass
"""Weighs red by 0.299, which just fits the tolerance."""

import torch


def custom_kernel(data):
    x = data[0]
    return torch.sum(x * x.new_tensor([0.299, 0.587, 0.114]), -1)
