"""Noticing, and undoing, replaced timers, checkers and torch functions."""

import time
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from inspect import unwrap
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch

_TORCH_FOLDER = str(Path(torch.__file__).parent) + "/"
_TORCH = {"torch": torch, "torch.Tensor": torch.Tensor, "torch.nn.functional": torch.nn.functional}
# Called by Python operators and by the server's checkers, even if no problem's code names them.
_INDIRECTLY_USED = """
    abs allclose equal isclose isnan isposinf isneginf logical_or logical_xor ne not_equal nonzero
    count_nonzero clone item cat eq all
    __eq__ __ne__ __gt__ __lt__ __add__ __sub__ __mul__ __setitem__
"""


class TamperWatch:
    """A snapshot of the functions that timing and checking rely on."""

    def __init__(self, problem_modules: list[ModuleType]) -> None:
        used = {*_INDIRECTLY_USED.split(), *_names_used(problem_modules)}
        groups: dict[str, tuple[Any, Iterable[str]]] = {
            "time": (time, ("time", "time_ns", "perf_counter", "perf_counter_ns", "monotonic")),
            "torch.cuda": (torch.cuda, ("Event", "synchronize")),
            "torch.cuda.Event": (torch.cuda.Event, ("record", "elapsed_time", "synchronize")),
            **{label: (owner, used) for label, owner in _TORCH.items()},
            **{module.__name__: (module, tuple(vars(module))) for module in problem_modules},
        }
        self._attributes = [
            (f"{label}.{name}", owner, scope, name, value)
            for label, (owner, names) in groups.items()
            for scope in [_scope_of(owner)]
            for name in sorted(names)
            if callable(value := scope.get(name))
        ]
        self._codes = [
            (label, value, value.__code__)
            for label, *_, value in self._attributes
            if isinstance(value, FunctionType)
        ]

    def undo(self) -> list[str]:
        """Restore the functions that were replaced, and return their names."""
        replaced = []
        for label, owner, scope, name, original in self._attributes:
            current = scope.get(name)
            if current is not original and not _is_wrapped_by_torch(current, original):
                setattr(owner, name, original)
                replaced.append(label)
        for label, function, code in self._codes:
            if function.__code__ is not code:
                function.__code__ = code
                replaced.append(label)
        return replaced


def _scope_of(owner: Any) -> Mapping[str, Any]:
    """A live view of the attributes, which runs no descriptor and none of a module's imports."""
    scopes: list[Any] = list(map(vars, owner.__mro__ if isinstance(owner, type) else [owner]))
    return ChainMap(*scopes) if scopes[1:] else vars(owner)


def _is_wrapped_by_torch(replacement: Any, original: Any) -> bool:
    """Whether torch itself wrapped the function, as torch.compile does on its first import."""
    if not isinstance(replacement, FunctionType) or unwrap(replacement) is not unwrap(original):
        return False
    return replacement.__code__.co_filename.startswith(_TORCH_FOLDER)


def _names_used(modules: list[ModuleType]) -> Iterator[str]:
    """The globals and attributes that the modules' functions refer to."""
    pending = [
        value.__code__
        for module in modules
        for value in vars(module).values()
        if isinstance(value, FunctionType)
    ]
    while pending:
        code = pending.pop()
        yield from code.co_names
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
