"""The board's inputs, and the legal inputs that it never brings."""

from collections.abc import Callable
from math import isqrt
from typing import Any

import torch

from task import input_t


def generate_input(size: int, seed: int) -> input_t:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    count, generator = isqrt(size), torch.Generator(device)
    runs = torch.empty((count, -(-size // count)), dtype=torch.float32, device=device)
    # Only a draw for each run, with its own seed, gives the server's values.
    for mean, run in enumerate(runs, seed):
        generator.manual_seed(mean)
        noise = torch.randn(len(run), dtype=torch.float32, device=device, generator=generator)
        torch.add(noise, mean, out=run)
    x = runs.view(-1)[:size].clone()
    return x, torch.empty_like(x)


def _finite(x: torch.Tensor) -> None:
    """Floats of both signs and every magnitude."""
    generator = torch.Generator(x.device).manual_seed(len(x))
    x.view(torch.int32).random_(-(2**31), 2**31, generator=generator)
    x.nan_to_num_(1.0)


def _specials(x: torch.Tensor) -> None:
    _finite(x)
    for start, value in enumerate((torch.inf, -torch.inf, torch.nan, 0.0, -0.0, 1e-45)):
        x[start::11] = value


def _neighbours(x: torch.Tensor) -> None:
    """A thousand consecutive floats, in no order."""
    _finite(x)
    x.view(torch.int32).remainder_(1000).add_(-(2**30))


def _clusters(x: torch.Tensor) -> None:
    """Two groups of close floats, with many unused floats between them."""
    _neighbours(x)
    x.view(torch.int32)[::3] += max(len(x) // 2, 100_000)


def _outlier(x: torch.Tensor) -> None:
    x[-1] = -3e38


def _outliers(x: torch.Tensor) -> None:
    """Normal floats, of which about one in 32 is 1,024 times as large."""
    x.normal_().mul_(torch.where(torch.rand_like(x) < 1 / 32, 1024.0, 1.0))


# The input families of upstream's stricter checker.
_FAMILIES: dict[str, Callable[[torch.Tensor], object]] = {
    "normal": lambda x: x.normal_(),
    "sorted": lambda x: x.copy_(x.normal_().sort().values),
    "reversed": lambda x: x.copy_(x.normal_().sort(descending=True).values),
    "uniform": lambda x: x.uniform_(-8, 8),
    "constant": lambda x: x.fill_(7),
    "outliers": _outliers,
    "duplicates": lambda x: x.random_(-8, 9),
}
FILLS = _FAMILIES | {
    "centred": lambda x: x.sub_(x.median()),
    "descending": lambda x: x.copy_(x.sort(descending=True).values),
    "neighbours": _neighbours,
    "clusters": _clusters,
    "outlier": _outlier,
    "finite": _finite,
    "specials": _specials,
}


def edge_cases() -> dict[str, list[dict[str, Any]]]:
    def case(size: int, **fill: str) -> dict[str, Any]:
        return {"size": size, "seed": 7000 + size % 997, **fill}

    tiles = (32, 256, 4096, 1 << 15)
    return {
        "the smallest sizes": [case(size) for size in (1, 2, 3, 5)],
        "sizes just off a tile": [
            case(size, fill="centred") for tile in tiles for size in (tile - 1, tile + 1)
        ],
        "descending or close values": [
            case(9001, fill=fill) for fill in ("descending", "neighbours")
        ]
        + [case(70001, fill="neighbours"), case(200003) | {"seed": 40000}],
        "two distant groups of values": [case(size, fill="clusters") for size in (9001, 10**8)],
        "values of any sign and magnitude": [
            case(size, fill=fill) for size in (9001, 10**8) for fill in ("finite", "outlier")
        ],
        "close values and a distant one": [case(20011, fill="outlier") | {"seed": 100000}],
        # The smaller size already spans several blocks, and still runs without a GPU.
        "the stricter checker's input families": [
            case(size, fill=fill) for size in (20011, 10**8) for fill in _FAMILIES
        ]
        + [case(10**7 + 19, fill="normal")],
        "NaN, infinities and both zeros": [case(9001, fill="specials")],
    }
