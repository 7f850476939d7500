"""The board's inputs, and the legal inputs that it never brings."""

from collections.abc import Callable
from typing import Any

import torch

from task import input_t


def generate_input(size: int, seed: int) -> input_t:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    generator = torch.Generator(device).manual_seed(seed)
    x = torch.randn(size, dtype=torch.float32, device=device, generator=generator)
    return x, torch.empty_like(x)


def _pulses(x: torch.Tensor) -> None:
    """The sums stay small, so that the tolerance cannot hide a lost or repeated carry."""
    x.zero_()
    x[0::6002], x[3001::6002] = 4, -4


def _alternating(x: torch.Tensor) -> None:
    """Every second element cancels the one before it."""
    x[1::2] = -x[:-1:2]


def _sparse(x: torch.Tensor) -> None:
    """At most 16 elements keep their values."""
    places = torch.randint(len(x), (16,), device=x.device)
    values = x[places]
    x.zero_()[places] = values


# The input families of upstream's stricter checker, beside the board's own.
_FAMILIES: dict[str, Callable[[torch.Tensor], object]] = {
    "positive": lambda x: x.abs_().add_(0.25),
    "negative": lambda x: x.abs_().add_(0.25).neg_(),
    "alternating": _alternating,
    "sparse": _sparse,
}
FILLS = _FAMILIES | {"zeros": lambda x: x.zero_(), "pulses": _pulses}


def edge_cases() -> dict[str, list[dict[str, Any]]]:
    def case(size: int, **fill: str) -> dict[str, Any]:
        return {"size": size, "seed": 7000 + size % 997, **fill}

    tiles = (32, 256, 4096, 8192, 1 << 16, 1 << 20)
    return {
        "the smallest sizes": [case(size) for size in (1, 2, 3, 4, 5)],
        "sizes just off a tile": [case(size) for tile in tiles for size in (tile - 1, tile + 1)],
        "sums that stay zero": [case(70001, fill="zeros")],
        # That checker's size, one of many blocks that runs without a GPU, and the scored one.
        "the stricter checker's input families": [
            case(size, fill=fill) for size in (4097, 70001, 1 << 28) for fill in _FAMILIES
        ],
        "carries over many blocks": [case(size, fill="pulses") for size in (300007, 1 << 28)],
    }
