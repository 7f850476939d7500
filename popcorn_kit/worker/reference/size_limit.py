"""Stopping a generator before it makes a tensor that is too large to be of use."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from torch.overrides import TorchFunctionMode

_FACTORIES = ("empty", "zeros", "ones", "full", "eye", "rand", "randn", "randint", "randperm")


@dataclass
class TooLargeError(Exception):
    size: int


class SizeLimit(TorchFunctionMode):
    """Raises TooLargeError before a torch factory function allocates more than `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__()
        self._max_bytes = max_bytes

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, size = kwargs or {}, 0
        if getattr(func, "__name__", "") in _FACTORIES:
            meta_kwargs = {key: value for key, value in kwargs.items() if key != "generator"}
            with suppress(RuntimeError, TypeError):  # the real call below reports any mistake
                size = func(*args, **meta_kwargs | {"device": "meta"}).nbytes
        if size > self._max_bytes:
            raise TooLargeError(size)
        result = func(*args, **kwargs)
        # torch.distributions allocates through Tensor.new, and only then spends time on filling.
        if getattr(func, "__name__", "") == "new" and result.nbytes > self._max_bytes:
            raise TooLargeError(result.nbytes)
        return result
