#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: result-type
# official: fail
"""Fills the buffer and forgets to return it."""

import torch


def custom_kernel(data):
    data[1].copy_(torch.bincount(data[0], minlength=256))
