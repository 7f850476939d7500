"""The board's inputs, and the legal inputs that it never brings."""

from collections.abc import Callable
from typing import Any

import torch

from task import input_t


def generate_input(size: int, seed: int) -> input_t:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    generator = torch.Generator(device).manual_seed(seed)
    # Drawing in fp16, a before b, makes the values identical to the server's.
    a, b = (
        torch.randn((size, size), dtype=torch.float16, device=device, generator=generator)
        for _ in range(2)
    )
    return a, b, torch.empty_like(a)


def _nonfinite(x: torch.Tensor) -> None:
    x.masked_fill_(x.abs() < 0.1, torch.nan).mul_(60000)


FILLED = (0, 1)
FILLS: dict[str, Callable[[torch.Tensor], object]] = {
    "subnormal": lambda x: x.mul_(2**-17),
    "huge": lambda x: x.clamp_(-2, 2).mul_(30000),
    "nonfinite": _nonfinite,
}


def edge_cases() -> dict[str, list[dict[str, Any]]]:
    def case(size: int, **fill: str) -> dict[str, Any]:
        return {"size": size, "seed": 7000 + size % 997, **fill}

    tiles = (16, 32, 64, 256, 1024)
    return {
        "the smallest sizes": [case(size) for size in (1, 2, 3, 5, 7)],
        "sizes just off a tile": [case(size) for tile in tiles for size in (tile - 1, tile + 1)]
        + [case(4099)],
        "tiny values, and sums that overflow": [case(67, fill=f) for f in ("subnormal", "huge")],
        "NaN and infinities": [case(67, fill="nonfinite")],
    }
