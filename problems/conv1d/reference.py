"""The answer that conv1d expects, under the names that the boards use."""

import torch
from torch.nn import functional

from inputs import generate_input
from task import ATOL, RTOL, input_t, output_t
from utils import make_match_reference

__all__ = ["check_implementation", "generate_input", "ref_kernel"]  # what a submission may import


def ref_kernel(data: input_t) -> output_t:
    signal, taps, _ = data
    padded = functional.pad(
        signal, (len(taps) // 2,) * 2
    )  # `padding=` is ten times slower on a CPU
    # cuDNN may use TF32 by default, which is too coarse for the tolerance.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return functional.conv1d(padded[None, None], taps[None, None])[0, 0]


check_implementation = make_match_reference(ref_kernel, rtol=RTOL, atol=ATOL)
