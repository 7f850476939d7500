"""torch's use of tensor cores: fp16 products as the emulator sums them, and a warning of TF32.

Hopper adds 16 exact products and the accumulator in one step. It aligns them to the largest
exponent, keeps 25 bits below that, and truncates both the terms and the sum. With this in place
of the CPU's kernel, a tensor-core kernel that goes through k in order gets the reference's bits,
and one that sums otherwise does not.
"""

from collections.abc import Sequence
from typing import Any

import torch

from popcorn_kit.worker.emulation import GPU

_STEP, _KEPT_BITS = 16, 25
_MAX_PRODUCTS = 1 << 25  # where the last bit does not matter, since the model is slow
WORK_PER_PRODUCT = 5
_SMALLEST_NORMAL = 2.0**-14
_PRODUCTS = ("mm", "addmm", "addmm_", "bmm", "baddbmm", "baddbmm_", "addbmm")


def tf32_caveat(operator: str, arguments: Sequence[Any]) -> str | None:
    """A warning if torch's flags let a GPU run this call in TF32, where the CPU uses fp32."""
    is_convolution = operator == "convolution"
    if not (is_convolution or operator in _PRODUCTS) or arguments[0].dtype != torch.float32:
        return None
    flags: Any = torch.backends.cudnn if is_convolution else torch.backends.cuda.matmul
    try:
        is_allowed = flags.allow_tf32
    except RuntimeError:  # torch refuses to read the old flag once a new one is set
        is_allowed = (flags.conv if is_convolution else flags).fp32_precision == "tf32"
    what, owner = ("convolutions", "cudnn") if is_convolution else ("products", "cuda.matmul")
    message = (
        f"A GPU may run the file's {what} in TF32, where the emulator uses fp32. So only a "
        f"GPU's verdict holds for them, unless you set torch.backends.{owner}.allow_tf32 = False."
    )
    return message if is_allowed else None


def is_modelled(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether `summed` stands in for `mm` of these."""
    products = a.numel() * b.shape[1] if a.dtype == torch.float16 and b.dim() == 2 else 0
    return products > 0 and (GPU.needs_exact_products or products <= _MAX_PRODUCTS)


def summed(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """The fp32 accumulators for finite fp16 matrices."""
    a, b = a.float().T[:, :, None], b.float()[:, None]
    a_units, b_units = (
        torch.where(each != 0, _unit(each).clamp_(min=_SMALLEST_NORMAL), 0) for each in (a, b)
    )
    total = a.new_zeros(a.shape[1], b.shape[2])
    for start in range(0, len(a), _STEP):
        step = slice(start, start + _STEP)
        largest = torch.maximum((a_units[step] * b_units[step]).amax(0), _unit(total))
        scale = 2.0**_KEPT_BITS / largest.clamp_(min=2.0**-100)
        terms = (a[step] * b[step]).mul_(scale).trunc_().sum(0, dtype=torch.float64)
        exact = terms.add_((total * scale).trunc_()).view(torch.int64)
        total = (exact >> 29 << 29).view(torch.float64).float().div_(scale)
    return total


def _unit(x: torch.Tensor) -> torch.Tensor:
    """The power of two of each element's exponent."""
    return (x.view(torch.int32) & 0x7F800000).view(torch.float32)
