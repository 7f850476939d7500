"""Getting as far as possible with CUDA and Triton submissions when there is no GPU."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from unittest.mock import patch

import torch


@contextmanager
def pretend_gpu(sm: int) -> Iterator[None]:
    """Make torch report a GPU. Many files ask at import, to decide whether and how to build."""
    with (
        patch.object(torch.cuda, "is_available", return_value=True),
        patch.object(torch.cuda, "get_device_capability", return_value=divmod(sm, 10)),
    ):
        yield


def interpret_triton() -> None:
    os.environ["TRITON_INTERPRET"] = "1"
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
