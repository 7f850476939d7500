"""The answer that histogram_v2 expects, under the server's names."""

import torch

from inputs import generate_input
from task import BINS, input_t, output_t
from utils import DeterministicContext, verbose_allequal

__all__ = [  # what the server's module also has
    "DeterministicContext",
    "check_implementation",
    "generate_input",
    "input_t",
    "output_t",
    "ref_kernel",
    "torch",
    "verbose_allequal",
]


def ref_kernel(data: input_t) -> output_t:
    x, out = data
    return out.copy_(torch.bincount(x, minlength=BINS))


def check_implementation(data: input_t, output: output_t) -> tuple[bool, str]:
    differences = verbose_allequal(output, ref_kernel(data))
    return not differences, " ".join(differences)
