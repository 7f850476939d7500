#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
# expect: result-type
# official: pass
"""Returns a subclass, which could put work off until it is compared."""

import torch


class Counts(torch.Tensor):
    pass


def custom_kernel(data):
    return torch.bincount(data[0], minlength=256).as_subclass(Counts)
