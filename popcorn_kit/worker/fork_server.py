"""Import torch once, then fork a worker for each request.

Nothing here may touch CUDA: a context does not survive a fork.
"""

import contextlib
import gc
import json
import os
import signal
import socket
import sys
import traceback
import warnings
from importlib import import_module
from pathlib import Path

from popcorn_kit.base.supervisor import keep
from popcorn_kit.worker.socket_loop import serve

_MAX_REQUEST = 1 << 20


def main() -> None:
    requests = socket.socket(fileno=int(sys.argv[1]))
    trouble = _preload()
    gc.freeze()  # a collection in a fork would copy every page that torch's objects are on
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, descriptors, _, _ = socket.recv_fds(requests, _MAX_REQUEST, 3)
        if not request:
            return
        if _fork() == 0:
            try:
                requests.close()
                _become_keeper(request, descriptors, trouble)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


def _preload() -> Exception | None:
    """A failure is raised in each worker, whose output the kit reads."""
    try:
        warnings.filterwarnings("ignore", "Failed to initialize NumPy")
        import_module("torch")
    except Exception as error:
        return error
    with contextlib.suppress(ImportError):
        import_module("setuptools")  # most of the time that torch.utils.cpp_extension takes
    return None


def _become_keeper(request: bytes, descriptors: list[int], trouble: Exception | None) -> None:
    channel, output, kit = descriptors
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := _fork():
        os.close(channel)
        os.close(output)
        keep(pid, kit)
        return
    os.setsid()
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.close(kit)
    root, environment = json.loads(request)
    os.environ.clear()
    os.environ.update(environment)
    if trouble:
        raise trouble
    serve(channel, Path(root))


def _fork() -> int:
    # NumPy's BLAS has started idle threads, and knows how to survive a fork.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return os.fork()


if __name__ == "__main__":
    main()
