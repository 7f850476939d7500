"""The answer that maxpool3d expects, under the names that the boards use."""

import torch
from torch.nn import functional

from inputs import generate_input
from task import ATOL, RTOL, input_t, output_t
from utils import verbose_allclose, verbose_allequal

__all__ = ["check_implementation", "generate_input", "ref_kernel"]  # what a submission may import


def ref_kernel(data: input_t) -> output_t:
    x, kernel_size, stride, padding, dilation, ceil_mode, return_indices, _ = data
    window = kernel_size, stride, padding, dilation, ceil_mode
    if return_indices:
        return functional.max_pool3d(x, *window, True)
    return functional.max_pool3d(x, *window)


def check_implementation(data: input_t, output: output_t) -> tuple[bool, str]:
    expected = ref_kernel(data)
    if isinstance(expected, torch.Tensor):
        if not isinstance(output, torch.Tensor):
            return False, "Without return_indices the result is one tensor."
        differences = verbose_allclose(output, expected, RTOL, ATOL)
    else:
        values, indices = output
        differences = verbose_allclose(values, expected[0], RTOL, ATOL)
        differences += verbose_allequal(indices, expected[1])
    return not differences, " ".join(differences)
