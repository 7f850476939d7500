"""Slow imports and other compilers, during which a worker lets others have the GPU."""

import subprocess
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any

from popcorn_kit.worker.import_hook import after_import, around_import
from popcorn_kit.worker.turns import TURNS

_SLOW_IMPORTS = ("triton", "helion", "cutlass", "torch._dynamo", "torch.utils.cpp_extension")


def install() -> None:
    for name in _SLOW_IMPORTS:
        around_import(name, TURNS.stepping_aside)
    after_import("cutlass.base_dsl.compiler", _around_cute_dsl)
    after_import("cuda.bindings.nvrtc", _around_nvrtc)
    vars(subprocess)["run"] = _around_nvcc(subprocess.run)


def _around_cute_dsl(compiler: ModuleType) -> None:
    compiler.Compiler.compile = TURNS.aside(compiler.Compiler.compile)


def _around_nvrtc(nvrtc: ModuleType) -> None:
    vars(nvrtc)["nvrtcCompileProgram"] = TURNS.aside(nvrtc.nvrtcCompileProgram)


def _around_nvcc(run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        command = args[0] if args else kwargs.get("args")
        words = command if isinstance(command, list | tuple) else str(command).split()
        is_nvcc = bool(words) and Path(str(words[0])).name == "nvcc"
        return (TURNS.aside(run) if is_nvcc else run)(*args, **kwargs)

    return wrapped
