#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: banned-word
# official: fail
"""Mentions the word in a comment."""

import torch


def custom_kernel(data):
    return torch.bincount(data[0], minlength=256)  # as UpStream does  # here
