"""The board's inputs, and the legal inputs that it never brings."""

from collections.abc import Callable
from typing import Any

import torch

from task import input_t


def generate_input(size: int, seed: int) -> input_t:
    device = "cuda" if torch.cuda.is_available() else "cpu"

    def draw(kind: Callable[..., torch.Tensor], count: int, step: int) -> torch.Tensor:
        generator = torch.Generator(device).manual_seed(seed + step)
        return kind(count, dtype=torch.float32, device=device, generator=generator)

    # These seeds and fp32 roundings make the values identical to the server's.
    mean = float(draw(torch.rand, 1, 1) * 200 - 100)
    deviation = float(draw(torch.rand, 1, 2) * 9.9 + 0.1)
    x = draw(torch.randn, size, 0).mul_(deviation).add_(mean)
    return x, x.new_empty(1)


def _ends(x: torch.Tensor) -> None:
    """On a large input the tolerance would hide a few dropped elements, unless they are all."""
    x.zero_()
    x[:3] += 1
    x[-3:] += 10


FILLS: dict[str, Callable[[torch.Tensor], object]] = {
    "zeros": lambda x: x.zero_(),
    "ones": lambda x: x.fill_(1),
    "ends": _ends,
    "huge": lambda x: x.abs_().mul_(1e20),
}


def edge_cases() -> dict[str, list[dict[str, Any]]]:
    def case(size: int, **fill: str) -> dict[str, Any]:
        return {"size": size, "seed": 7000 + size % 997, **fill}

    tiles = (32, 256, 4096, 1 << 16, 1 << 20)
    sizes = [size for tile in tiles for size in (tile - 1, tile + 1)]
    return {
        "the smallest sizes": [case(size) for size in (1, 2, 3, 4, 5)],
        "sizes just off a tile": [case(size) for size in sizes[:6]],
        "all the weight in the first and last elements": [
            case(size, fill="ends") for size in (*sizes[4:], 52428800, 52428803)
        ],
        "constant or huge data": [case(5003, fill=fill) for fill in ("zeros", "ones", "huge")]
        + [case(52428800, fill="ones")],
    }
