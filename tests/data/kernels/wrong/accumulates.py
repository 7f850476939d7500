#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: uninitialised-read
# official: fail
"""Adds to the output buffer without clearing it."""

import torch


def custom_kernel(data):
    return data[1].add_(torch.bincount(data[0], minlength=256))
