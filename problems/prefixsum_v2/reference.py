"""The answer that prefixsum_v2 expects, under the server's names."""

import torch

from inputs import generate_input
from task import input_t, output_t, tolerance
from utils import DeterministicContext, Verdict, match_reference

__all__ = [  # what the server's module also has
    "DeterministicContext",
    "check_implementation",
    "generate_input",
    "input_t",
    "match_reference",
    "output_t",
    "ref_kernel",
    "torch",
]


def ref_kernel(data: input_t) -> output_t:
    # Outside deterministic mode a GPU's fp64 sums vary far below the tolerance.
    return data[0].double().cumsum(0)


def check_implementation(data: input_t, output: output_t) -> Verdict:
    return match_reference(data, output, ref_kernel, *tolerance(data))
