"""The answer that grayscale_v2 expects, under the server's names."""

import torch

from inputs import generate_input
from task import ATOL, RTOL, input_t, output_t
from utils import DeterministicContext, make_match_reference

__all__ = [  # what the server's module also has
    "DeterministicContext",
    "check_implementation",
    "generate_input",
    "input_t",
    "make_match_reference",
    "output_t",
    "ref_kernel",
    "torch",
]


def ref_kernel(data: input_t) -> output_t:
    x, out = data
    weighted = x * x.new_tensor((0.2989, 0.5870, 0.1140))
    return out.copy_(weighted.sum(-1))


check_implementation = make_match_reference(ref_kernel, rtol=RTOL, atol=ATOL)
