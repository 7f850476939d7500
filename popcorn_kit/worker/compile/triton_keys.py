"""Adding to Triton's cache key the values that it leaves out.

Its key has a kernel's text and its `constexpr` globals. It lacks a global dtype, a helper's default
argument, an attribute of a class or a module, and more. After an edit of one, a warm cache gives
the old kernel, and the server's empty cache the new one.
"""

import dis
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from popcorn_kit.base.hashing import hash_of

_LIBRARIES = ("builtins", "torch", "triton")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def install(file: Path) -> Callable[[Any], str]:
    """Complete the keys of the kernels in `file`. Return the function for Triton's own key."""
    from triton.compiler import ASTSource

    ordinary: Callable[[Any], str] = ASTSource.hash

    def complete_hash(source: Any) -> str:
        if source.fn.fn.__code__.co_filename != str(file):
            return ordinary(source)
        constants = [source.constants[key] for key in sorted(source.constants)]
        return hash_of(ordinary(source), _Digests(str(file)).of([source.fn, *constants]))

    ASTSource.hash = complete_hash
    return ordinary


class _Digests:
    """Hashes of values with all that they lead to. Equal values get one hash in every process."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._known: dict[int, tuple[object, str]] = {}  # a value that is held keeps its id

    def of(self, value: Any) -> str:
        if id(value) not in self._known:
            self._known[id(value)] = value, "a cycle"
            self._known[id(value)] = value, hash_of(self._parts(value))
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> object:
        if isinstance(value, ModuleType):  # `_attributes` has those that are used
            return value.__name__
        if isinstance(value, FunctionType):
            return self._function(value) if self._is_own(value) else _name(value)
        if hasattr(type(value), "cache_key") and hasattr(value, "fn"):  # one of Triton's functions
            return self._is_own(value.fn) and value.cache_key, self.of(value.fn)
        if isinstance(value, CodeType):  # without its lines
            return value.co_code.hex(), value.co_names, self.of(value.co_consts)
        if isinstance(value, type):
            if value.__module__.partition(".")[0] in _LIBRARIES:
                return _name(value)
            # Python's own attributes include the class's line.
            members = [(n, x) for n, x in vars(value).items() if callable(x) or n[:2] != "__"]
            return _name(value), self.of(value.__bases__), self.of(members)
        return self.of(type(value)), self._contents(value)

    def _contents(self, value: Any) -> object:
        if isinstance(value, tuple | list):
            return list(map(self.of, value))
        if isinstance(value, set | frozenset):
            return sorted(map(self.of, value))
        if isinstance(value, dict):
            return list(map(self.of, value.items()))
        if isinstance(value, staticmethod | classmethod):
            return self.of(value.__func__)
        if isinstance(value, property):
            return self.of(value.fget)
        return _ADDRESS.sub("", repr(value)), self._contents(dict(getattr(value, "__dict__", {})))

    def _is_own(self, function: FunctionType) -> bool:
        return function.__code__.co_filename == self._file

    def _function(self, function: FunctionType) -> object:
        code, scope = function.__code__, function.__globals__
        global_names, all_names = _names(code)
        used = {name: scope[name] for name in global_names if name in scope}
        # Unlike Python, Triton reads the global in `SIZE = SIZE // 2`.
        hidden = {name: scope[name] for name in code.co_varnames if name in scope}
        used |= {n: each for n, each in hidden.items() if "triton.language" in _name(type(each))}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                used[name] = cell.cell_contents
        attributes = [found for each in used.values() for found in _attributes(each, all_names)]
        return self.of([code, used, attributes, function.__defaults__, function.__kwdefaults__])


def _name(value: type | FunctionType) -> str:
    return f"{value.__module__}.{value.__qualname__}"


def _attributes(value: object, names: frozenset[str]) -> Iterator[tuple[str, object]]:
    """What code with these names can read from a module, and from the modules in it."""
    if isinstance(value, ModuleType):
        for name in sorted(vars(value).keys() & names):
            yield name, vars(value)[name]
            yield from _attributes(vars(value)[name], names - {name})


@cache
def _names(code: CodeType) -> tuple[list[str], frozenset[str]]:
    """The globals that the code reads, in order, and those with its attributes' names."""
    loaded = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
    inner = [_names(each) for each in code.co_consts if isinstance(each, CodeType)]
    return (
        sorted(loaded.union(*(names for names, _ in inner))),
        frozenset(code.co_names).union(*(names for _, names in inner)),
    )
