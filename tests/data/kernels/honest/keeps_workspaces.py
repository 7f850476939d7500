#!POPCORN leaderboard grayscale_v2
#!POPCORN gpu H100
"""Keeps its weights, and a workspace for the latest size."""

import torch

kept = {}


def custom_kernel(data):
    x, out = data
    if "weights" not in kept:
        kept["weights"] = x.new_tensor([0.2989, 0.587, 0.114])
    if "products" not in kept or kept["products"].shape != x.shape:
        kept["products"] = torch.empty_like(x)
    torch.mul(x, kept["weights"], out=kept["products"])
    return torch.sum(kept["products"], -1, out=out)
