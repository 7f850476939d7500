"""The right answer. `pk new` makes its starters from ref_kernel."""

import torch

from inputs import generate_input
from task import ATOL, RTOL, input_t, output_t
from utils import verbose_allclose

__all__ = ["check_implementation", "generate_input", "ref_kernel"]  # what a submission may import


def ref_kernel(data: input_t) -> output_t:
    x, _ = data
    return torch.softmax(x, dim=1)


def check_implementation(data: input_t, output: output_t) -> tuple[bool, str]:
    """Return whether the output (a tensor or a tuple of them) is right, and if not, why."""
    got, want = (
        each if isinstance(each, tuple) else (each,) for each in (output, ref_kernel(data))
    )
    pairs = zip(got, want, strict=True)
    differences = [
        line for one, other in pairs for line in verbose_allclose(one, other, RTOL, ATOL)
    ]
    return not differences, " ".join(differences)
