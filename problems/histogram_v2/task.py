"""The contract of histogram_v2."""

from typing import Any, TypeAlias, TypedDict

import torch

__all__ = ["TestSpec", "input_t", "output_t"]  # what the server's module also has

input_t: TypeAlias = tuple[torch.Tensor, torch.Tensor]
output_t: TypeAlias = torch.Tensor

BINS = 256
RTOL = ATOL = 0.0
LEGAL = "size is a positive multiple of 16; any byte values"
SHAPE_STEPS = {"size": 16}


class TestSpec(TypedDict):
    size: int
    contention: int
    seed: int


def is_legal(spec: dict[str, Any]) -> bool:
    return bool(spec["size"] > 0 and spec["size"] % 16 == 0)


def traffic(spec: dict[str, Any]) -> tuple[int, int]:
    """The fewest bytes that a solution reads and writes."""
    return spec["size"], BINS * 8


def flops(spec: dict[str, Any]) -> int:
    return int(spec["size"])
