"""Tensara's inputs, and the legal ones that it never brings."""

from collections.abc import Callable
from typing import Any

import torch

from task import input_t


def generate_input(n: int, k: int, seed: int) -> input_t:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    generator = torch.Generator(device).manual_seed(seed)
    signal, taps = (
        2 * torch.rand(length, dtype=torch.float32, device=device, generator=generator) - 1
        for length in (n, k)
    )
    return signal, taps, torch.empty_like(signal)


def _impulses(signal: torch.Tensor) -> None:
    signal.zero_()[[0, len(signal) // 2, -1]] = 1


def _sawtooth(signal: torch.Tensor) -> None:
    signal.copy_(torch.arange(len(signal)) % 101 / 50 - 1)


def _square(signal: torch.Tensor) -> None:
    """Its period divides a transform's length, so errors add up from one window to the next."""
    signal.copy_(torch.arange(len(signal)) // 512 % 2 * 2 - 1)


FILLS: dict[str, Callable[[torch.Tensor], object]] = {
    "zeros": lambda signal: signal.fill_(0),
    "ones": lambda signal: signal.fill_(1),
    "impulses": _impulses,
    "sawtooth": _sawtooth,
    "square": _square,
}


def edge_cases() -> dict[str, list[dict[str, Any]]]:
    def case(n: int, k: int, **fill: str) -> dict[str, Any]:
        return {"n": n, "k": k, "seed": n + k, **fill}

    return {
        "the smallest sizes": [case(1, 1), case(2, 1), case(5, 5), case(16, 3)],
        "signals just off a tile": [
            case(tile + step, 9) for tile in (32, 256, 2048, 8192) for step in (-1, 1)
        ],
        "other filter lengths": [case(1000, 1), case(300, 257), case(2100, 2047), case(2100, 2049)],
        "filters as long as the signal": [case(33, 33), case(8193, 8191)],
        "filters longer than the benchmarks'": [case(20999, 8193), case(40001, 20001)],
        "flat, sparse or periodic signals": [
            case(n, k, fill=fill) for n, k in ((500, 31), (65536, 8191)) for fill in FILLS
        ],
    }
