"""The helpers that a submission can import from `utils` on the pmpp_v2 boards."""

import os
import random
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import torch

Verdict = tuple[bool, str]


def set_seed(seed: int = 42) -> None:
    """Seed Python, NumPy and torch on every device."""
    import numpy as np  # the checks run on machines without it

    for seeder in (random.seed, np.random.seed, torch.manual_seed):
        seeder(seed)


def get_device(use_cuda: bool = True) -> torch.device:
    """CUDA if there is one, then MPS, then the CPU."""
    if not use_cuda:
        return torch.device("cpu")
    for name, backend in (("cuda", torch.cuda), ("mps", torch.backends.mps)):
        if backend.is_available():
            return torch.device(name)
    print("There is no GPU here, so the CPU is used.")
    return torch.device("cpu")


def _list_differences(
    differs: torch.Tensor, received: torch.Tensor, expected: torch.Tensor, limit: int
) -> list[str]:
    count = int(differs.count_nonzero())
    if not count:
        return []
    received, expected = torch.broadcast_tensors(received, expected)
    lines = [f"{count} elements differ."]
    for position in map(tuple, differs.nonzero()[:limit].tolist()):
        lines.append(f"At {position}: got {received[position]}, want {expected[position]}.")
    if count > limit:
        lines.append(f"{count - limit} more are not listed.")
    return lines


def verbose_allclose(
    received: torch.Tensor,
    expected: torch.Tensor,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    max_print: int = 5,
) -> list[str]:
    """Describe where two tensors are not close; the list is empty when they are."""
    if received.shape != expected.shape:
        return ["SIZE MISMATCH"]
    common = torch.promote_types(received.dtype, expected.dtype)
    close = torch.isclose(received.to(common), expected.to(common), rtol, atol, equal_nan=True)
    return _list_differences(~close, received, expected, max_print)


def verbose_allequal(
    received: torch.Tensor, expected: torch.Tensor, max_print: int = 5
) -> list[str]:
    """Describe where two tensors differ. As on the server, shapes broadcast."""
    return _list_differences(torch.ne(received, expected), received, expected, max_print)


def match_reference(
    data: Any,
    output: torch.Tensor,
    reference: Callable[[Any], torch.Tensor],
    rtol: float = 1e-5,
    atol: float = 1e-8,
) -> Verdict:
    """Compare `output` with `reference(data)`."""
    differences = verbose_allclose(output, reference(data), rtol, atol)
    return not differences, " ".join(differences)


def make_match_reference(
    reference: Callable[[Any], torch.Tensor], **kwargs: Any
) -> Callable[[Any, torch.Tensor], Verdict]:
    """A checker of `(data, output)` with the tolerances bound."""
    return partial(match_reference, reference=reference, **kwargs)


class DeterministicContext:
    """Deterministic algorithms without cuDNN's TF32, with the server's side effects on exit."""

    def __enter__(self) -> Self:
        cudnn = torch.backends.cudnn
        self._cudnn = cudnn.allow_tf32, cudnn.deterministic
        self._workspace = os.environ.get("CUBLAS_WORKSPACE_CONFIG", "")
        cudnn.allow_tf32, cudnn.deterministic = False, True
        torch.use_deterministic_algorithms(True)
        return self

    def __exit__(self, *error: object) -> None:
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = self._cudnn
        torch.use_deterministic_algorithms(False)
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = self._workspace


def clear_l2_cache() -> None:
    """Queue a 256 MiB write, which evicts L2. Nothing waits for it."""
    torch.empty(1 << 25, dtype=torch.int64, device="cuda").fill_(42)
