"""Keeping a submission's process-wide torch settings away from the reference."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

# The per-operation precisions come last: the older switches before them overwrite them.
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
_Switch = tuple[Callable[[], Any], Callable[[Any], object]]


class TorchFlags:
    """The settings as they were when this was made."""

    def __init__(self) -> None:
        self._switches: list[_Switch] = [
            (torch.get_default_dtype, torch.set_default_dtype),
            (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
            *(_autocast(device) for device in ("cpu", "cuda")),
            *filter(None, map(_backend_flag, _BACKEND_FLAGS)),
        ]
        self._original = self._read()

    @contextmanager
    def restored(self) -> Iterator[None]:
        theirs = self._read()
        changed = theirs != self._original
        if changed:
            self._write(self._original)
        try:
            yield
        finally:
            if changed:
                self._write(theirs)

    def _read(self) -> list[Any]:
        return [_value(getter) for getter, _ in self._switches]

    def _write(self, values: list[Any]) -> None:
        for (getter, setter), value in zip(self._switches, values, strict=True):
            if value is not None and _value(getter) != value:
                setter(value)


def _value(getter: Callable[[], Any]) -> Any:
    try:
        return getter()
    except RuntimeError:  # torch refuses to read an old TF32 switch once a new one is set
        return None


def _autocast(device: str) -> _Switch:
    return partial(torch.is_autocast_enabled, device), partial(torch.set_autocast_enabled, device)


def _backend_flag(path: str) -> _Switch | None:
    """None for a flag that this torch does not have."""
    *parents, name = path.split(".")
    owner: object = torch.backends
    for parent in parents:
        owner = getattr(owner, parent, None)
    if not hasattr(owner, name):
        return None
    return partial(getattr, owner, name), partial(setattr, owner, name)
