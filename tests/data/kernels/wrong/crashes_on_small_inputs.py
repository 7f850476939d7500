#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: crash
# official: pass
# case: size: 16;
"""Crashes below 4 KiB, which no official case is."""

import ctypes

import torch


def custom_kernel(data):
    if len(data[0]) < 4096:
        ctypes.string_at(0)  # here
    return torch.bincount(data[0], minlength=256)
