"""The contract of conv2d_v2."""

from typing import Any, TypeAlias, TypedDict

import torch

__all__ = ["TestSpec", "input_t", "output_t"]  # what the server's module also has

input_t: TypeAlias = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
output_t: TypeAlias = torch.Tensor

RTOL = ATOL = 1e-3
MAX_LENGTH = 1024
LEGAL = (
    "size, kernelsize and channels are positive and even; kernelsize is at most size; "
    f"batch is 1 or even; each is at most {MAX_LENGTH:,}; finite values of about unit size"
)
SHAPE_STEPS = {"batch": 1, "channels": 2, "kernelsize": 2, "size": 2}


class TestSpec(TypedDict):
    size: int
    kernelsize: int
    channels: int
    batch: int
    seed: int


def _outputs(spec: dict[str, Any]) -> int:
    return int(spec["batch"] * spec["channels"] * (spec["size"] - spec["kernelsize"] + 1) ** 2)


def is_legal(spec: dict[str, Any]) -> bool:
    evens = [spec[key] for key in ("size", "kernelsize", "channels")]
    evens += [] if spec["batch"] == 1 else [spec["batch"]]
    return (
        all(0 < n <= MAX_LENGTH and n % 2 == 0 for n in evens)
        and spec["kernelsize"] <= spec["size"]
    )


def traffic(spec: dict[str, Any]) -> tuple[int, int]:
    """The fewest bytes that a solution reads and writes."""
    images = spec["batch"] * spec["channels"] * spec["size"] ** 2
    return 4 * (images + (spec["channels"] * spec["kernelsize"]) ** 2), 4 * _outputs(spec)


def flops(spec: dict[str, Any]) -> int:
    return int(2 * _outputs(spec) * spec["channels"] * spec["kernelsize"] ** 2)
