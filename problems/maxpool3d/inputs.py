"""The official inputs, and the legal settings and values that they never bring."""

from collections.abc import Callable
from typing import Any

import torch

from task import AXES, input_t, pooled_shape

KERNELBENCH = {"kernel": 3, "stride": 2, "padding": 1, "dilation": 3, "ceil": 0, "indices": 0}


def generate_input(**spec: int) -> input_t:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    generator = torch.Generator(device).manual_seed(spec["seed"])
    shape = [spec[key] for key in ("batch", "channels", *AXES)]
    x = torch.randn(shape, dtype=torch.float32, device=device, generator=generator)
    out = torch.empty(pooled_shape(spec), dtype=torch.float32, device=device)
    window = spec["kernel"], spec["stride"], spec["padding"], spec["dilation"]
    return x, *window, bool(spec["ceil"]), bool(spec["indices"]), out


def _infinities(x: torch.Tensor) -> None:
    x.masked_fill_(x > 2.5, torch.inf).masked_fill_(x < 2, -torch.inf)


FILLS: dict[str, Callable[[torch.Tensor], object]] = {
    "negative": lambda x: x.abs_().add_(1).mul_(-1e12),
    "nan": lambda x: x.masked_fill_(x < -1.8, torch.nan),
    "infinite": _infinities,
    "ties": lambda x: x.sign_(),
    "constant": lambda x: x.fill_(-3),
}


def edge_cases() -> dict[str, list[dict[str, Any]]]:
    def case(*shape: int, **changes: Any) -> dict[str, Any]:
        sizes = dict(zip(("batch", "channels", *AXES), shape or (2, 2, 9, 10, 12), strict=True))
        return {**sizes, **KERNELBENCH, "seed": sum(sizes.values()), **changes}

    def window(*values: int) -> dict[str, int]:
        return dict(zip(("kernel", "stride", "padding", "dilation"), values, strict=True))

    widths = (7, 8, 12, 15, 17, 31, 33, 36, 60, 63, 65, 68, 124, 127, 128, 129, 132, 260)
    other_kernels = ((1, 1, 0, 1), (2, 2, 0, 1), (2, 1, 1, 2), (4, 2, 2, 1), (5, 3, 2, 2))
    other_steps = ((3, 1, 1, 3), (3, 4, 1, 3), (3, 2, 0, 3), (3, 2, 1, 1), (3, 2, 1, 2))
    return {
        "the smallest sizes": [
            case(1, 1, 5, 5, 5),
            case(1, 1, 6, 5, 8),
            case(1, 1, 1, 1, 1, **window(3, 2, 1, 1)),
        ],
        "sizes just off a tile": [case(1, 3, 7, 6 + w % 5, w) for w in widths]
        + [case(1, 1, 67, 9, 16), case(1, 1, 8, 71, 128), case(3, 11, 6, 7, 8)],
        "other window sizes": [case(**window(*values)) for values in other_kernels],
        "other strides, paddings and dilations": [case(**window(*v)) for v in other_steps],
        "ceil_mode": [
            case(ceil=1),
            case(1, 2, 5, 5, 5, ceil=1, **window(3, 3, 1, 1)),
            case(ceil=1, **window(2, 2, 0, 1)),
        ],
        "return_indices": [
            case(indices=1),
            case(indices=1, ceil=1, **window(2, 2, 1, 1)),
            *(case(indices=1, fill=fill) for fill in ("ties", "nan", "infinite")),
        ],
        "other settings on the benchmarks' shapes": [
            case(*shape, **settings)
            for shape in ((1, 1, 64, 64, 64), (1, 1, 128, 128, 128), (16, 32, 64, 64, 64))
            for settings in ({"indices": 1}, {"ceil": 1}, window(2, 2, 0, 1), window(3, 2, 1, 2))
        ],
        "negative or constant data": [
            case(fill="negative"),
            case(1, 1, 64, 64, 64, fill="negative"),
            case(16, 32, 64, 64, 64, fill="constant"),
        ],
        "NaN and infinities": [
            case(*shape, fill=fill)
            for shape in ((2, 2, 9, 10, 11), (1, 1, 64, 64, 64), (16, 32, 64, 64, 64))
            for fill in ("nan", "infinite")
        ],
    }
