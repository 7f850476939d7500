"""The answer that sort_v2 expects, under the server's names."""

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
    return out.copy_(x.sort().values)


check_implementation = make_match_reference(ref_kernel, rtol=RTOL, atol=ATOL)
