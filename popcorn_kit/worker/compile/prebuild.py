"""Whether the server would build a submission ahead of time, and so for sm_90a on an H100.

The server first runs a file that mentions `load_inline` as a program, on a machine without a GPU,
with TORCH_CUDA_ARCH_LIST set. If that ends well and has built a module, the run on the GPU has the
variable too. If not, that run lacks it, and torch builds for sm_90. On the other GPUs, both ways
give the same machine code. The source is python_precompile.py and inline_artifacts.py of
gpu-mode/kernelbot at commit 30ba5ce.
"""

import ast
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from popcorn_kit.base.hashing import hash_of
from popcorn_kit.base.object_store import build_store
from popcorn_kit.model.protocol import Load
from popcorn_kit.worker import device

_H100_VARIABLES = {"TORCH_CUDA_ARCH_LIST": "9.0a"}
_SECONDS = 120
_LACKS_PACKAGE = 75  # an exit status
# Runs the file as the server does, but compiles nothing.
_DRY_RUN = f"""
import inspect, os, runpy, sys
from torch.utils import cpp_extension

class Unbuilt:
    __file__, __name__ = "unbuilt.so", "unbuilt"

    def __getattr__(self, name):
        return object.__getattribute__(self, name) if name.startswith("__") else needs_gpu

def needs_gpu(*args, **kwargs):
    raise RuntimeError("no GPU")

def load_inline(*args, signature=inspect.signature(cpp_extension.load_inline), **kwargs):
    given = signature.bind(*args, **kwargs).arguments
    if given.get("extra_ldflags") or not given.get("is_python_module", True):
        raise ValueError("left to the GPU's machine")
    open(marker, "w").close()
    return Unbuilt()

marker = sys.argv.pop()
cpp_extension.CUDA_HOME = cpp_extension.CUDA_HOME or "/usr/local/cuda"
cpp_extension.load_inline, cpp_extension.load = load_inline, lambda *args, **kwargs: Unbuilt()
try:
    runpy.run_path("submission.py", run_name="__main__")
except ImportError:
    sys.exit({_LACKS_PACKAGE})
"""


def server_variables(request: Load, file: Path) -> dict[str, str]:
    """What the server would add to the environment of `file`, the staged submission."""
    is_h100 = request.sm == 90 and device.environment().sm in (None, 90)
    return (
        _H100_VARIABLES
        if request.is_for_board and is_h100 and _is_prebuilt(file, request.build == "exact")
        else {}
    )


def _is_prebuilt(file: Path, is_cold: bool) -> bool:
    text = file.read_text("utf-8")
    if "load_inline" not in text:
        return False
    nodes = list(ast.walk(tree := ast.parse(text)))
    calls = [node for node in nodes if isinstance(node, ast.Call) and _is_load_inline(node)]
    if calls and all(map(_is_not_prebuildable, calls)):
        return False
    for node in nodes:  # keep C++ text out of the key, so that editing it needs no new dry run
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and "\n" in node.value:
            node.value = ""
    store, key = build_store(), hash_of("prebuild", _DRY_RUN, sys.prefix, ast.dump(tree))
    if not is_cold and (found := store.get(key)):
        return bool(found[0])
    status, has_built = _dry_run(file.parent)
    if status >= 0 and status != _LACKS_PACKAGE:  # other outcomes depend on this machine
        store.put(key, status == 0 and has_built)
    return status == 0 and has_built


def _is_load_inline(call: ast.Call) -> bool:
    return "load_inline" in (getattr(call.func, "id", None), getattr(call.func, "attr", None))


def _is_not_prebuildable(call: ast.Call) -> bool:
    for keyword in call.keywords:
        match keyword:
            case ast.keyword("is_python_module", ast.Constant(False)):
                return True
            case ast.keyword("extra_ldflags", ast.List([ast.Constant(), *_])):
                return True
    return False


def _dry_run(stage: Path) -> tuple[int, bool]:
    """The program's exit status, and whether it has asked for a build."""
    with tempfile.TemporaryDirectory() as temporary:
        folder, marker = Path(temporary, "stage"), Path(temporary, "built")
        shutil.copytree(stage, folder)
        try:
            status = subprocess.call(
                [sys.executable, "-c", _DRY_RUN, marker],
                cwd=folder,
                env={**os.environ, **_H100_VARIABLES, "CUDA_VISIBLE_DEVICES": ""},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            status = -1
        return status, marker.exists()
