#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: server-import
# official: fail
"""Imports a name that only the kit's task.py has."""

import torch

from task import BINS  # here


def custom_kernel(data):
    return torch.bincount(data[0], minlength=BINS)
