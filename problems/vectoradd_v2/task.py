"""The contract of vectoradd_v2."""

from typing import Any, TypeAlias, TypedDict

import torch

__all__ = ["TestSpec", "input_t", "output_t"]  # what the server's module also has

input_t: TypeAlias = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
output_t: TypeAlias = torch.Tensor

RTOL, ATOL = 1e-5, 1e-8
LEGAL = "size is positive; any values, NaN and infinities included"
SHAPE_STEPS = {"size": 1}


class TestSpec(TypedDict):
    size: int
    seed: int


def is_legal(spec: dict[str, Any]) -> bool:
    return bool(spec["size"] > 0)


def traffic(spec: dict[str, Any]) -> tuple[int, int]:
    """The fewest bytes that a solution reads and writes."""
    return spec["size"] ** 2 * 4, spec["size"] ** 2 * 2


def flops(spec: dict[str, Any]) -> int:
    return int(spec["size"] ** 2)
