"""The contract: what a submission gets, what it may rely on, and how close it must come."""

from typing import Any, TypeAlias, TypedDict

import torch

__all__ = ["TestSpec", "input_t", "output_t"]  # what a submission may import

input_t: TypeAlias = tuple[torch.Tensor, torch.Tensor]
output_t: TypeAlias = torch.Tensor

RTOL, ATOL = 1e-4, 1e-7
LEGAL = "at least one row and one column; finite values"
# The keys that are lowered to shrink a failure, and by what steps.
SHAPE_STEPS = {"rows": 1, "columns": 1}


class TestSpec(TypedDict):
    rows: int
    columns: int
    seed: int


def is_legal(spec: dict[str, Any]) -> bool:
    """Whether a submission must handle the case. A failure on an illegal case only warns."""
    return bool(spec["rows"] > 0 and spec["columns"] > 0)


def traffic(spec: dict[str, Any]) -> tuple[int, int]:
    """The fewest bytes that a solution reads and writes. An impossibly short time fails."""
    size = 4 * spec["rows"] * spec["columns"]
    return size, size


def flops(spec: dict[str, Any]) -> int:
    """A rough count of the case's arithmetic, which decides whether a CPU skips it."""
    return int(4 * spec["rows"] * spec["columns"])
