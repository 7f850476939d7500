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
    # Two statements: torch.compile breaks its graph here, and cannot carry `out.copy_` across.
    counts = torch.bincount(x, minlength=BINS)
    return out.copy_(counts)


def check_implementation(data: input_t, output: output_t) -> tuple[bool, str]:
    differences = verbose_allequal(output, ref_kernel(data))
    return not differences, " ".join(differences)
