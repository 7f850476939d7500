#!POPCORN leaderboard maxpool3d
#!POPCORN gpu H100
# expect: wrong-values
# official: pass
"""Passes over NaN, as a plain comparison does."""

from torch.nn import functional


def custom_kernel(data):
    x, *settings, _ = data
    return functional.max_pool3d(x.masked_fill(x.isnan(), float("-inf")), *settings)
