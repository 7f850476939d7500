"""The contract of conv1d."""

from typing import Any, TypeAlias, TypedDict

import torch

__all__ = ["TestSpec", "input_t", "output_t"]  # what a submission may import

input_t: TypeAlias = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
output_t: TypeAlias = torch.Tensor

RTOL, ATOL = 2e-4, 5e-3
LEGAL = "k is odd and at most n; values lie in [-1, 1]"
SHAPE_STEPS = {"k": 1, "n": 1}


class TestSpec(TypedDict):
    n: int
    k: int
    seed: int


def is_legal(spec: dict[str, Any]) -> bool:
    return bool(spec["k"] % 2 == 1 and spec["k"] <= spec["n"])


def traffic(spec: dict[str, Any]) -> tuple[int, int]:
    """The fewest bytes that a solution reads and writes."""
    return 4 * (spec["n"] + spec["k"]), 4 * spec["n"]


def flops(spec: dict[str, Any]) -> int:
    """Of the direct sum. A transform needs far fewer."""
    return int(spec["n"] * (2 * spec["k"] - 1))
