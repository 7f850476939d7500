"""The board's inputs, and the legal inputs that it never brings."""

from collections.abc import Callable
from typing import Any

import torch

from task import input_t


def generate_input(m: int, n: int, k: int, seed: int) -> input_t:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    generator = torch.Generator(device).manual_seed(seed)
    a, b, out = (
        torch.empty(shape, dtype=torch.float16, device=device) for shape in ((m, k), (k, n), (m, n))
    )
    # Drawing in place, a before b, makes the values identical to the server's.
    return a.uniform_(generator=generator), b.uniform_(generator=generator), out


# Up to k = 2048 these sums are exact in any order, whichever kernel cuBLAS takes for a shape.
FILLED = (0, 1)
FILLS: dict[str, Callable[[torch.Tensor], object]] = {
    "bits": lambda x: x.round_(),
    "signs": lambda x: x.mul_(2).sub_(1).round_(),
}


def edge_cases() -> dict[str, list[dict[str, Any]]]:
    def case(m: int, n: int, k: int, fill: str = "bits") -> dict[str, Any]:
        return {"m": m, "n": n, "k": k, "seed": m + n + k, "fill": fill}

    return {
        "the smallest sizes": [case(16, 16, 16), case(16, 32, 48), case(48, 16, 32)],
        "sizes just off a tile": [
            *(case(m, 48, 32) for m in (112, 144, 272)),
            *(case(32, n, 48) for n in (112, 240, 272)),
            *(case(32, 48, k) for k in (80, 272, 2032)),
            case(4112, 5136, 80),
        ],
        "negative values": [case(144, 272, 80, "signs"), case(4096, 5120, 2048, "signs")],
    }
