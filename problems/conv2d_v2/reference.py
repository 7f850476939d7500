"""The answer that conv2d_v2 expects, under the server's names."""

import torch
import torch.nn.functional as F

from inputs import generate_input
from task import ATOL, RTOL, input_t, output_t
from utils import DeterministicContext, make_match_reference

__all__ = [  # what the server's module also has
    "DeterministicContext",
    "F",
    "check_implementation",
    "generate_input",
    "input_t",
    "make_match_reference",
    "output_t",
    "ref_kernel",
    "torch",
]


def ref_kernel(data: input_t) -> output_t:
    x, filters, _ = data
    # For a convolution, these two flags are all that the server's DeterministicContext changes.
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        return F.conv2d(x, filters)


check_implementation = make_match_reference(ref_kernel, rtol=RTOL, atol=ATOL)
