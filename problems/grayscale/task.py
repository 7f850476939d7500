"""The contract of grayscale_v2."""

from typing import Any, TypeAlias, TypedDict

import torch

__all__ = ["TestSpec", "input_t", "output_t"]  # what the server's module also has

input_t: TypeAlias = tuple[torch.Tensor, torch.Tensor]
output_t: TypeAlias = torch.Tensor

RTOL = ATOL = 1e-4
LEGAL = "size is positive and even; values lie in [0, 1]"
SHAPE_STEPS = {"size": 2}


class TestSpec(TypedDict):
    size: int
    seed: int


def is_legal(spec: dict[str, Any]) -> bool:
    in_range = spec.get("fill") not in ("signed", "nonfinite")
    return bool(spec["size"] > 0 and spec["size"] % 2 == 0 and in_range)


def traffic(spec: dict[str, Any]) -> tuple[int, int]:
    """The fewest bytes that a solution reads and writes."""
    pixels = spec["size"] ** 2
    return pixels * 12, pixels * 4


def flops(spec: dict[str, Any]) -> int:
    return int(5 * spec["size"] ** 2)
