"""The right answer. `pk new` makes its starters from ref_kernel."""

import torch

from inputs import generate_input
from task import ATOL, RTOL, input_t, output_t
from utils import make_match_reference

__all__ = ["check_implementation", "generate_input", "ref_kernel"]  # what a submission may import


def ref_kernel(data: input_t) -> output_t:
    x, _ = data
    return torch.softmax(x, dim=1)


check_implementation = make_match_reference(ref_kernel, rtol=RTOL, atol=ATOL)
