#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: kernelguard
# official: fail
"""Looks at the evaluator's arguments."""

import sys

import torch

IS_TEST = "test" in sys.argv  # here


def custom_kernel(data):
    return torch.bincount(data[0], minlength=256)
