"""The contract of matmul_v2."""

from typing import Any, TypeAlias, TypedDict

import torch

__all__ = ["TestSpec", "input_t", "output_t"]  # what the server's module also has

input_t: TypeAlias = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
output_t: TypeAlias = torch.Tensor

RTOL, ATOL = 1e-5, 1e-8
MAX_SIDE = 1 << 16
LEGAL = (
    f"m, n and k are multiples of 16, up to {MAX_SIDE:,}; any finite values at the official "
    "shapes, and elsewhere those whose sums are exact, since cuBLAS's order depends on the shape"
)
SHAPE_STEPS = {"m": 16, "n": 16, "k": 16}


class TestSpec(TypedDict):
    m: int
    n: int
    k: int
    seed: int


def is_legal(spec: dict[str, Any]) -> bool:
    return bool(all(0 < spec[key] <= MAX_SIDE and spec[key] % 16 == 0 for key in SHAPE_STEPS))


def traffic(spec: dict[str, Any]) -> tuple[int, int]:
    """The fewest bytes that a solution reads and writes."""
    return 2 * spec["k"] * (spec["m"] + spec["n"]), 2 * spec["m"] * spec["n"]


def flops(spec: dict[str, Any]) -> int:
    return int(2 * spec["m"] * spec["n"] * spec["k"])
