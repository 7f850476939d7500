"""The board's inputs, and the legal inputs that it never brings."""

from collections.abc import Callable
from typing import Any

import torch

from task import BINS, input_t

SCORED_SIZE = 10485760


def generate_input(size: int, contention: float, seed: int) -> input_t:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    draw: dict[str, Any] = {"device": device, "generator": torch.Generator(device)}
    draw["generator"].manual_seed(seed)
    # The order, shapes and dtypes of these draws make the bytes identical to the server's.
    uniform = torch.randint(0, BINS, (size,), dtype=torch.uint8, **draw)
    hot = torch.randint(0, BINS, (), dtype=torch.uint8, **draw)
    is_hot = torch.rand((size,), dtype=torch.float32, **draw) < contention / 100
    return torch.where(is_hot, hot, uniform), torch.empty(BINS, dtype=torch.int64, device=device)


def _ramp(x: torch.Tensor) -> None:
    x.copy_(torch.arange(len(x), device=x.device) * BINS // len(x))


FILLS: dict[str, Callable[[torch.Tensor], object]] = {
    "zeros": lambda x: x.fill_(0),
    "highest": lambda x: x.fill_(255),
    "sparse": lambda x: x.bitwise_and_(0b10010001),
    "sorted": _ramp,
}


def edge_cases() -> dict[str, list[dict[str, Any]]]:
    def case(size: int, contention: int = 10, **fill: str) -> dict[str, Any]:
        return {"size": size, "contention": contention, "seed": size % 9973, **fill}

    tiles = [1 << power for power in range(7, 19)]
    return {
        "the smallest sizes": [case(size) for size in (16, 32, 48, 80)],
        "sizes just off a tile": [
            case(size) for tile in (*tiles, SCORED_SIZE) for size in (tile - 16, tile + 16)
        ],
        "empty bins": [case(5120, fill="sparse"), case(100000, fill="sparse")],
        "skewed or constant data": [
            case(size, fill=fill)
            for size in (4096, 131088, SCORED_SIZE)
            for fill in ("zeros", "highest", "sorted")
        ]
        + [case(SCORED_SIZE, 99)],
    }
