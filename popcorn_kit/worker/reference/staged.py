"""Importing the problem's modules, which are staged in the worker's run folder."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType


def staged(name: str) -> ModuleType:
    """Import one of the problem's modules."""
    with _no_bytecode():
        return import_module(name)


def staged_modules() -> list[ModuleType]:
    """The problem's modules that have been imported so far."""
    names = (path.stem for path in Path.cwd().glob("*.py"))
    return [sys.modules[name] for name in sorted(names) if name in sys.modules]


@contextmanager
def _no_bytecode() -> Iterator[None]:
    """Write no .pyc: staged files change faster than the one-second stamps that validate one."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before
