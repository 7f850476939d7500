"""Import torch once, then fork a worker for each request.

Nothing here may touch CUDA: a context does not survive a fork.
"""

import contextlib
import gc
import json
import os
import select
import signal
import socket
import sys
import traceback
import warnings
from importlib import import_module
from pathlib import Path

from popcorn_kit.base.linux import open_files
from popcorn_kit.base.loaded_code import LoadedCode
from popcorn_kit.base.supervisor import supervise
from popcorn_kit.worker.socket_loop import serve

_MAX_REQUEST = 1 << 20
_FORKS_BEFORE_SYMPY = 4
# The modules that every worker needs, except those whose import asks torch for a GPU.
_OWN_MODULES = (
    *("compile.cache", "compile.compiler", "compile.emulated", "pytrees"),
    *("evaluator.phases", "reference.torch_flags", "tamper", "emulation.setup"),
)


def main() -> None:
    requests = socket.socket(fileno=int(sys.argv[1]))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # a restart inherits the setting below
    gc.disable()  # collections take a fifth of torch's import
    preload_error = _preload()
    _preload_extras(sys.argv[2:])
    code = LoadedCode()
    gc.freeze()  # garbage collection in a fork would copy every page that holds torch's objects
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    forks = 0
    while True:
        select.select([requests], [], [])
        # A failed import is tried again. The request stays in the socket, for the new Python.
        if code.is_stale or (preload_error and forks):
            os.execv(sys.executable, sys.orig_argv)
        request, descriptors, _, _ = socket.recv_fds(requests, _MAX_REQUEST, 3)
        if not request:
            return
        if _fork() == 0:
            try:
                requests.close()
                _start_supervised_worker(request, descriptors, preload_error)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)
        if (forks := forks + 1) == _FORKS_BEFORE_SYMPY:
            _preload_sympy()


def _preload() -> Exception | None:
    """Import torch. Return any error for each worker to raise, since only its output is read."""
    try:
        warnings.filterwarnings("ignore", "Failed to initialize NumPy")
        import_module("torch")
        for name in _OWN_MODULES:
            import_module(f"popcorn_kit.worker.{name}")
    except Exception as error:
        return error
    with contextlib.suppress(ImportError):
        import_module("setuptools.command.build_ext")  # most of torch.utils.cpp_extension's time
    return None


def _preload_extras(names: list[str]) -> None:
    """Import them too. If that has failed, or opened the GPU, start again without them."""
    with contextlib.suppress(Exception):
        for name in names:
            import_module(name)
        if not any(each.match("/dev/nvidia*") for each in open_files().values()):
            return
    if names:
        os.execv(sys.executable, sys.orig_argv[: -len(names)])


def _preload_sympy() -> None:
    """Workers need it for cases that are too large to run. A single command should not wait."""
    with contextlib.suppress(ImportError):
        import_module("sympy")
    gc.freeze()


def _start_supervised_worker(
    request: bytes, descriptors: list[int], preload_error: Exception | None
) -> None:
    """Fork again: this process supervises, and its child becomes the worker."""
    channel, output, supervisor_socket = descriptors
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := _fork():
        os.close(channel)
        os.close(output)
        supervise(pid, supervisor_socket)
        return
    os.setsid()
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.close(supervisor_socket)
    root, environment = json.loads(request)
    os.environ.clear()
    os.environ.update(environment)
    if preload_error:
        raise preload_error
    serve(channel, Path(root))


def _fork() -> int:
    # Python warns about forking with threads, but these are NumPy's idle, fork-safe BLAS threads.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return os.fork()


if __name__ == "__main__":
    main()
