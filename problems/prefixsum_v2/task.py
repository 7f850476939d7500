"""The contract of prefixsum_v2."""

from typing import Any, TypeAlias, TypedDict

import torch

__all__ = ["TestSpec", "input_t", "output_t"]  # what the server's module also has

input_t: TypeAlias = tuple[torch.Tensor, torch.Tensor]
output_t: TypeAlias = torch.Tensor

RTOL = ATOL = 1e-5  # for a size of 1
RESULT_DTYPE = torch.float32  # the reference's is fp64, and the board's checker takes any
LEGAL = "size is positive; finite values of about unit size"
SHAPE_STEPS = {"size": 1}


class TestSpec(TypedDict):
    size: int
    seed: int


def tolerance(data: input_t) -> tuple[float, float]:
    root = len(data[0]) ** 0.5
    return RTOL * root, ATOL * root


def tighter_tolerance(data: input_t) -> tuple[float, float, str]:
    norm = float(torch.linalg.vector_norm(data[0], dtype=torch.float64))
    name = "that of upstream's stricter checker, rtol 1e-5 and atol 1e-6 (1 + ‖x‖₂)"
    return 1e-5, 1e-6 * (1 + norm), name


def is_legal(spec: dict[str, Any]) -> bool:
    return bool(spec["size"] > 0)


def traffic(spec: dict[str, Any]) -> tuple[int, int]:
    """The fewest bytes that a solution reads and writes."""
    return spec["size"] * 4, spec["size"] * 4


def flops(spec: dict[str, Any]) -> int:
    return int(spec["size"])
