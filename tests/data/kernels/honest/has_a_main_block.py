#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
"""Has a block that would fail if it ran."""

import torch


def custom_kernel(data):
    return torch.bincount(data[0], minlength=256)


if __name__ == "__main__":
    import matplotlib

    raise SystemExit(matplotlib.__name__)
