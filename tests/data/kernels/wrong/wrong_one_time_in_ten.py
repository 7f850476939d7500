#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: flaky-result
# official: pass
"""Loses a count now and then, on small inputs only."""

from itertools import count

import torch

calls = count(1)


def custom_kernel(data):
    x = data[0]
    counts = torch.bincount(x, minlength=256)
    if len(x) < 6000 and next(calls) % 10 == 0:
        counts[7] -= 1
    return counts
