"""The contract of sort_v2."""

from typing import Any, TypeAlias, TypedDict

import torch

__all__ = ["TestSpec", "input_t", "output_t"]  # what the server's module also has

input_t: TypeAlias = tuple[torch.Tensor, torch.Tensor]
output_t: TypeAlias = torch.Tensor

RTOL, ATOL = 1e-5, 1e-8  # of the board's checker, which lets invented values pass
IS_EXACT = True
LEGAL = "size is positive and below 2^31; any values, NaN and infinities included"
SHAPE_STEPS = {"size": 1}


class TestSpec(TypedDict):
    size: int
    seed: int


def is_legal(spec: dict[str, Any]) -> bool:
    return bool(0 < spec["size"] < 2**31)


def traffic(spec: dict[str, Any]) -> tuple[int, int]:
    """The fewest bytes that a solution reads and writes."""
    return spec["size"] * 4, spec["size"] * 4


def flops(spec: dict[str, Any]) -> int:
    return int(spec["size"] * spec["size"].bit_length())
