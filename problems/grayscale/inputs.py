"""The board's inputs, and the inputs that it never brings."""

from collections.abc import Callable
from typing import Any

import torch

from task import input_t


def generate_input(size: int, seed: int) -> input_t:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    generator = torch.Generator(device).manual_seed(seed)
    # One fp32 draw in the final shape makes the values identical to the server's.
    x = torch.rand((size, size, 3), dtype=torch.float32, device=device, generator=generator)
    return x, torch.empty((size, size), dtype=torch.float32, device=device)


def _nonfinite(x: torch.Tensor) -> None:
    values = x.view(-1)
    values[0::17], values[4::19], values[8::23] = torch.nan, torch.inf, -torch.inf


FILLS: dict[str, Callable[[torch.Tensor], object]] = {
    "black": lambda x: x.fill_(0),
    "white": lambda x: x.fill_(1),
    "primaries": lambda x: x.round_(),
    "signed": lambda x: x.sub_(0.5).mul_(8),
    "nonfinite": _nonfinite,
}


def edge_cases() -> dict[str, list[dict[str, Any]]]:
    def case(size: int, **fill: str) -> dict[str, Any]:
        return {"size": size, "seed": 7000 + size, **fill}

    tiles = (16, 32, 64, 128, 256, 1024)
    return {
        "the smallest sizes": [case(size) for size in (2, 4, 6, 8, 10)],
        "sizes just off a tile": [case(size) for tile in tiles for size in (tile - 2, tile + 2)]
        + [case(4098)],
        "flat or saturated colours": [case(64, fill=f) for f in ("black", "white", "primaries")]
        + [case(16384, fill="white")],
        "negative values": [case(64, fill="signed")],
        "NaN and infinities": [case(64, fill="nonfinite")],
    }
