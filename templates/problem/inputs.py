"""The official inputs, and the legal ones on which a kernel is most likely to be wrong."""

from collections.abc import Callable
from typing import Any

import torch

from task import input_t


def generate_input(rows: int, columns: int, seed: int) -> input_t:
    """Make the input of one case. The tuple's last item must be the output buffer."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    generator = torch.Generator(device).manual_seed(seed)
    x = torch.randn(rows, columns, device=device, generator=generator)
    return x, torch.empty_like(x)


# A case's `fill` key names one of these, which rewrites the first input in place.
FILLS: dict[str, Callable[[torch.Tensor], object]] = {
    "large": lambda x: x.add_(500),  # overflows unless the row's maximum is subtracted
    "constant": lambda x: x.fill_(-3),
}


def edge_cases() -> dict[str, list[dict[str, Any]]]:
    """Cases for the strict checks, by a label that is shown beside a failure."""
    case = {"rows": 3, "columns": 64, "seed": 7}
    return {
        "the smallest size": [{**case, "rows": 1, "columns": 1}],
        "sizes just off a tile": [{**case, "columns": n} for n in (31, 33, 255, 257, 4097)],
        "special data": [{**case, "fill": fill} for fill in FILLS],
    }
