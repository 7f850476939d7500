"""Getting as far as possible with code for a GPU when there is no GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode


@contextmanager
def pretend_gpu(sm: int) -> Iterator[None]:
    """Make torch report a GPU. Many files ask at import, to decide whether and how to build."""
    with (
        patch.object(torch.cuda, "is_available", return_value=True),
        patch.object(torch.cuda, "get_device_capability", return_value=divmod(sm, 10)),
    ):
        yield


@contextmanager
def cuda_on_cpu() -> Iterator[None]:
    """Put on the CPU what the block asks to have on a GPU. Most of upstream's generators do."""
    with (
        patch.object(torch, "Generator", _CpuGenerator),
        patch.object(torch.cuda, "synchronize", lambda device=None: None),
        _CudaOnCpu(),
    ):
        yield


class _CpuGenerator(torch.Generator):
    def __new__(cls, device: object = None) -> "_CpuGenerator":
        return super().__new__(cls, "cpu")  # type: ignore[call-arg]


class _CudaOnCpu(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.Tensor.cuda:
            return args[0]
        return func(*map(_on_cpu, args), **{k: _on_cpu(v) for k, v in (kwargs or {}).items()})


def _on_cpu(value: object) -> object:
    is_gpu = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
    return torch.device("cpu") if is_gpu else value


def interpret_triton() -> None:
    if find_spec("triton"):
        import numpy
        from triton.runtime.autotuner import Autotuner
        from triton.runtime.interpreter import interpreter_builder

        # The interpreter computes in NumPy, which warns about arithmetic that a GPU does silently.
        numpy.seterr(all="ignore")
        # Autotuning needs a GPU to time on. Given equal times, it takes the first configuration.
        Autotuner._bench = lambda *args, **kwargs: [1.0, 1.0, 1.0]
        # Half of the interpreter's time goes to overflow checks, which only a debug build asserts.
        options = interpreter_builder.options
        interpreter_builder.options = replace(options, sanitize_overflow=options.debug)
