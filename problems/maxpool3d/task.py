"""The contract of maxpool3d."""

from math import prod
from typing import Any, TypeAlias, TypedDict

import torch

__all__ = ["TestSpec", "input_t", "output_t"]  # what a submission may import

input_t: TypeAlias = tuple[torch.Tensor, int, int, int, int, bool, bool, torch.Tensor]
output_t: TypeAlias = torch.Tensor | tuple[torch.Tensor, torch.Tensor]

RTOL = ATOL = 1e-4
LEGAL = (
    "any settings that PyTorch accepts and that leave no window wholly in the padding; "
    "any values, NaN and infinities included"
)
AXES = ("depth", "height", "width")
SHAPE_STEPS = dict.fromkeys(("batch", "channels", *AXES), 1)


class TestSpec(TypedDict):
    batch: int
    channels: int
    depth: int
    height: int
    width: int
    kernel: int
    stride: int
    padding: int
    dilation: int
    ceil: int
    indices: int
    seed: int


def pooled_length(length: int, spec: dict[str, Any]) -> int:
    stride, padding = spec["stride"], spec["padding"]
    room = length + 2 * padding - spec["dilation"] * (spec["kernel"] - 1) - 1
    count: int = (room + (stride - 1 if spec["ceil"] else 0)) // stride + 1
    # With ceil_mode, a last window that would start in the right padding is dropped.
    return count - 1 if spec["ceil"] and (count - 1) * stride >= length + padding else count


def pooled_shape(spec: dict[str, Any]) -> tuple[int, ...]:
    return spec["batch"], spec["channels"], *(pooled_length(spec[axis], spec) for axis in AXES)


def _windows(length: int, spec: dict[str, Any]) -> list[list[int]]:
    """For each output along one axis, the input positions that it reads."""
    taps = [tap * spec["dilation"] - spec["padding"] for tap in range(spec["kernel"])]
    starts = [index * spec["stride"] for index in range(pooled_length(length, spec))]
    return [[start + tap for tap in taps if 0 <= start + tap < length] for start in starts]


def is_legal(spec: dict[str, Any]) -> bool:
    if min(spec[key] for key in (*SHAPE_STEPS, "kernel", "stride", "dilation")) < 1:
        return False
    if not 0 <= spec["padding"] <= spec["kernel"] // 2:
        return False
    per_axis = [_windows(spec[axis], spec) for axis in AXES]
    return all(windows and all(windows) for windows in per_axis)


def traffic(spec: dict[str, Any]) -> tuple[int, int]:
    """The fewest bytes that a solution reads and writes. Unused planes and rows are left out."""
    planes, rows = (len(set().union(*_windows(spec[axis], spec))) for axis in AXES[:2])
    read = spec["batch"] * spec["channels"] * planes * rows * spec["width"] * 4
    return read, prod(pooled_shape(spec)) * (12 if spec["indices"] else 4)


def flops(spec: dict[str, Any]) -> int:
    return int(prod(pooled_shape(spec)) * (spec["kernel"] ** 3 - 1))
