"""Compiling all of a file's extensions side by side, before the file asks for them.

A fork of the worker imports the file too. There `load_inline` only starts the compilers, which fill
the cache, and returns a mock. The real import then finds an object by its exact text, or builds it.
"""

import ast
import ctypes
import inspect
import multiprocessing
import os
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from popcorn_kit.base.linux import usable_cores, usable_memory
from popcorn_kit.model.protocol import Load
from popcorn_kit.worker import device
from popcorn_kit.worker.compile import torch_hook
from popcorn_kit.worker.compile.forking import in_fork

_CORES_EACH, _BYTES_EACH = 2, 8 << 30  # an extension has up to three compilers at work
_IMPORT_SECONDS = 10  # a file may loop for ever on a mock's answers
# Audit events that reach beyond the process, by their prefixes, and those among them that do not.
_EFFECTS = ("os.", "shutil.", "socket.", "sqlite3.", "subprocess.", "tempfile.")
_HARMLESS = ("os.listdir", "os.scandir", "os.walk", "os.putenv", "os.unsetenv", "os.chdir")
_WRITING = os.O_WRONLY | os.O_RDWR
_BUILDERS = str(Path(__file__).parent)


class _SideEffectError(BaseException):
    """Ends the second import. Not an Exception, so that the file does not take its fallback."""


def start(request: Load, file: Path) -> None:
    # A solution's files are not one program, and a profiler or sanitizer follows forks.
    is_plain = not (request.solution or request.line_info)
    if (
        is_plain
        and request.known_as
        and request.build == "quick"
        and _may_gain(source := file.read_bytes())
    ):
        in_fork(partial(_build_all, file, source))


def _may_gain(source: bytes) -> bool:
    """Whether the file may have several extensions, or one that waits for a call."""
    if b"load_inline" not in source:
        return False
    with warnings.catch_warnings(action="ignore"):  # the import gives them
        tree = ast.parse(source)
    functions = (each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef))
    return _count_builds(tree) > 1 or any(map(_count_builds, functions))


def _count_builds(tree: ast.AST) -> int:
    called = (each.func for each in ast.walk(tree) if isinstance(each, ast.Call))
    return sum(getattr(each, "id", getattr(each, "attr", "")) == "load_inline" for each in called)


def _build_all(file: Path, source: bytes) -> None:
    thread = threading.Thread(target=_SecondImport(file).run, args=[source], daemon=True)
    thread.start()
    thread.join(_IMPORT_SECONDS)


class _SecondImport:
    def __init__(self, file: Path) -> None:
        from unittest.mock import MagicMock

        from torch.utils import cpp_extension

        self._file, self._mock = file, MagicMock()
        slots = min(usable_cores() // _CORES_EACH, usable_memory() // _BYTES_EACH)
        self._slots = multiprocessing.get_context("fork").Semaphore(max(slots, 1))
        self._load_inline, self._numbers = cpp_extension.load_inline, count()
        self._is_importing = True
        vars(cpp_extension)["load_inline"] = self._start_build
        open_library = ctypes.CDLL
        vars(ctypes)["CDLL"] = lambda name, *args, **options: (
            name if name is self._mock else open_library(name, *args, **options)
        )
        if device.ON_GPU:  # CUDA refuses a fork, but torch and many files ask what the GPU is
            gpu = device.properties()
            vars(torch.cuda).update(
                is_available=lambda: True,
                device_count=lambda: 1,
                current_device=lambda: 0,
                get_device_properties=lambda device=None: gpu,
            )

    def run(self, source: bytes) -> None:
        sys.dont_write_bytecode = True
        sys.addaudithook(self._refuse_side_effects)
        sys.modules["submission"] = module = ModuleType("submission")
        (scope := vars(module)).update(__file__=str(self._file))
        with suppress(BaseException):
            exec(compile(source, self._file, "exec", dont_inherit=True), scope)
        self._is_importing = False
        for value in list(scope.values()):
            with suppress(BaseException):  # such as for missing arguments
                if "load_inline" in inspect.unwrap(value).__code__.co_names:
                    value()

    def _start_build(self, *args: Any, **options: Any) -> Any:
        # The real import is already at work on the first.
        if (number := next(self._numbers)) or not self._is_importing:
            call = inspect.signature(self._load_inline).bind(*args, **options)
            folder = self._file.parents[1] / "ahead" / str(number)
            call.arguments["build_directory"] = str(folder)
            folder.mkdir(parents=True)
            build = torch_hook.planned(partial(self._load_inline, *call.args, **call.kwargs))
            # Not a thread: the file may go on to change the variables that the compilers read.
            in_fork(partial(self._in_a_slot, build))
        return self._mock

    def _in_a_slot(self, build: Callable[[], object]) -> None:
        with self._slots:
            build()

    def _refuse_side_effects(self, event: str, arguments: tuple[Any, ...]) -> None:
        """The real import runs at the same time, and must not find its files changed."""
        if event == "open":
            has_effect = bool(arguments[2] & _WRITING)
        elif event == "os.mkdir":
            has_effect = not Path(os.fsdecode(arguments[0])).exists()
        else:
            has_effect = event.startswith(_EFFECTS) and event not in _HARMLESS
        if has_effect and not self._is_called_by_a_build():
            raise _SideEffectError

    def _is_called_by_a_build(self) -> bool:
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(2)))
        nearest = (each for each in files if each == str(self._file) or each.startswith(_BUILDERS))
        return next(nearest, "").startswith(_BUILDERS)
