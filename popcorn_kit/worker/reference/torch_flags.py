"""Keeping a submission's changes to torch's global flags away from the reference."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

# The per-operation precisions come last, since setting one of the older flags overwrites them.
_BACKEND_FLAGS = (
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    "cuda.matmul.allow_fp16_accumulation",
    "cudnn.enabled",
    "cudnn.benchmark",
    "cudnn.deterministic",
    "cudnn.allow_tf32",
    "mkldnn.enabled",
    "fp32_precision",
    "cudnn.fp32_precision",
    "mkldnn.fp32_precision",
    "cuda.matmul.fp32_precision",
    "cudnn.conv.fp32_precision",
    "cudnn.rnn.fp32_precision",
    "mkldnn.matmul.fp32_precision",
    "mkldnn.conv.fp32_precision",
)
_Accessors = tuple[Callable[[], Any], Callable[[Any], object]]


class TorchFlags:
    """A snapshot of torch's global flags, taken at construction."""

    def __init__(self) -> None:
        self._accessors: list[_Accessors] = [
            (torch.get_default_dtype, torch.set_default_dtype),
            (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
            (torch.get_num_threads, torch.set_num_threads),
            (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
            (torch.backends.cuda.preferred_linalg_library,) * 2,
            (torch.backends.cuda.preferred_blas_library,) * 2,
            *map(_attention_backend, ("flash", "mem_efficient", "math", "cudnn")),
            *(_autocast(device) for device in ("cpu", "cuda")),
            *filter(None, map(_backend_flag, _BACKEND_FLAGS)),
        ]
        self._original = self._read()

    @property
    def have_changed(self) -> bool:
        return self._read() != self._original

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Apply the snapshot within the block, then put the current flags back."""
        current = self._read()
        changed = current != self._original
        if changed:
            self._write(self._original)
        try:
            yield
        finally:
            if changed:
                self._write(current)

    def _read(self) -> list[Any]:
        return [_value(getter) for getter, _ in self._accessors]

    def _write(self, values: list[Any]) -> None:
        for (getter, setter), value in zip(self._accessors, values, strict=True):
            if value is not None and _value(getter) != value:
                setter(value)


def _value(getter: Callable[[], Any]) -> Any:
    try:
        return getter()
    except RuntimeError:  # torch refuses to read an old TF32 flag once a new one is set
        return None


def _autocast(device: str) -> _Accessors:
    return partial(torch.is_autocast_enabled, device), partial(torch.set_autocast_enabled, device)


def _attention_backend(name: str) -> _Accessors:
    cuda = torch.backends.cuda
    return getattr(cuda, f"{name}_sdp_enabled"), getattr(cuda, f"enable_{name}_sdp")


def _backend_flag(path: str) -> _Accessors | None:
    """The getter and setter of a `torch.backends` flag, or None if this torch lacks it."""
    *parents, name = path.split(".")
    owner: object = torch.backends
    for parent in parents:
        owner = getattr(owner, parent, None)
    if not hasattr(owner, name):
        return None
    return partial(getattr, owner, name), partial(setattr, owner, name)
