"""The board's inputs, and the legal inputs that it never brings."""

from collections.abc import Callable
from typing import Any

import torch

from task import input_t


def generate_input(size: int, kernelsize: int, channels: int, batch: int, seed: int) -> input_t:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    generator = torch.Generator(device).manual_seed(seed)
    # Drawing x before the filters makes the values identical to the server's.
    x, filters = (
        torch.randn(shape, dtype=torch.float32, device=device, generator=generator)
        for shape in ((batch, channels, size, size), (channels, channels, kernelsize, kernelsize))
    )
    side = size - kernelsize + 1
    return x, filters, x.new_empty((batch, channels, side, side))


FILLED = (0, 1)
FILLS: dict[str, Callable[[torch.Tensor], object]] = {
    "positive": lambda x: x.abs_(),
    "integers": lambda x: x.round_(),  # their sums are exact in any order
}


def edge_cases() -> dict[str, list[dict[str, Any]]]:
    def case(*sizes: int, **fill: str) -> dict[str, Any]:
        named = dict(zip(("size", "kernelsize", "channels", "batch"), sizes, strict=True))
        return {**named, "seed": sum(sizes), **fill}

    return {
        "the smallest sizes": [case(2, 2, 2, 1), case(4, 2, 2, 2), case(4, 4, 4, 1)],
        "sizes just off a tile": [case(size, 2, 2, 1) for size in (16, 18, 34, 66, 130)]
        + [case(6, 2, channels, 1) for channels in (6, 18, 34, 66)],
        "other filters and batches": [case(12, 6, 4, 6), case(14, 10, 2, 2), case(36, 34, 2, 1)],
        "the scored kind of filter, just off a tile": [case(58, 8, 10, 2), case(42, 16, 2, 1)],
        "sums that only grow": [case(12, 4, 8, 1, fill="positive")],
        "the scored shape with exact sums": [case(256, 32, 128, 1, fill="integers")],
    }
