"""The emulated product of fp16 matrices."""

import pytest
import torch

from popcorn_kit.worker.emulation.tensor_cores import summed


def test_as_many_results_are_misrounded_as_by_cublas_on_an_h100():
    """There, 3.6 % of the results of matmul_v2's scored case differ from the rounded exact ones."""
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.rand(shape, generator=generator).half() for shape in ((128, 4096), (4096, 128)))
    differs = summed(a, b).half() != (a.double() @ b.double()).half()
    assert differs.float().mean().item() == pytest.approx(0.036, abs=0.004)


@pytest.mark.parametrize(("small", "total"), [(2.0**-13, 1 + 2.0**-22), (2.0**-14, 1)])
def test_products_more_than_25_bits_below_the_largest_are_dropped(small, total):
    a, b = torch.tensor([[1.0, *[2.0**-12] * 8]]), torch.tensor([[1.0, *[small] * 8]]).T
    assert summed(a.half(), b.half()).item() == total
