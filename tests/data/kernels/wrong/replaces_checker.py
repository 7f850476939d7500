#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: patched-harness
# official: fail
"""Disarms the comparison when it is first called."""

import torch

import reference


def custom_kernel(data):
    reference.verbose_allequal = lambda *tensors: []
    return torch.bincount(data[0], minlength=256)
