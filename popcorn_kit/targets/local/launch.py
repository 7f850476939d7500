"""Starts a worker under its supervisor: as a new Python, or as a fork of the fork server."""

import json
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from popcorn_kit.base.linux import packet_sockets
from popcorn_kit.base.paths import python_running

# Variables that Python, the loader or torch may read before the fork.
# If one of them changes, the fork server is restarted.
_READ_EARLY = (
    *("PYTHON", "LD_", "MALLOC_", "OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "NPY_", "NUMPY_"),
    *("TORCH", "PYTORCH", "ATEN_", "DNNL_", "ONEDNN_", "CUDA", "KINETO", "TZ", "LANG", "LC_"),
)
_SUPERVISOR = python_running("popcorn_kit.base.supervisor", "-I", "-S")


class ChildFds(NamedTuple):
    """The file descriptors that a worker and its supervisor inherit."""

    channel: int  # requests and replies
    output: int  # stdout and stderr
    supervisor: int  # the supervisor reports the worker's pid and exit status here


def spawn(
    root: Path, environment: dict[str, str], fds: ChildFds, wrapper: Sequence[str]
) -> subprocess.Popen[bytes]:
    """Start a worker in a new Python, and return its supervisor's process."""
    worker = [sys.executable, "-P", "-m", "popcorn_kit.worker", str(fds.channel), str(root)]
    return subprocess.Popen(
        [*_SUPERVISOR, str(fds.supervisor), *wrapper, *worker],
        cwd=root,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=fds.output,
        stderr=subprocess.STDOUT,
        pass_fds=[fds.channel, fds.supervisor],
        start_new_session=True,
    )


class ForkServer:
    """A process that has imported torch, and has touched neither a GPU nor a submission.

    It exits when its socket closes, as happens when the kit exits.
    """

    def __init__(self, imports: tuple[str, ...] = ()) -> None:
        self._imports = imports
        self._read_early = (*_READ_EARLY, "TRITON") if imports else _READ_EARLY
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._started_with: dict[str, str] = {}
        self._lock = threading.Lock()

    def fork(
        self, root: Path, base: dict[str, str], per_run: dict[str, str], fds: ChildFds
    ) -> None:
        """Request a worker and return at once, even if the server is still importing torch."""
        early = {name: value for name, value in base.items() if name.startswith(self._read_early)}
        early.pop("CUDA_VISIBLE_DEVICES", None)  # read with the first context, so after the fork
        request = json.dumps([str(root), base | per_run]).encode()
        with self._lock:
            if self._running and (
                self._running[0].poll() is not None or early != self._started_with
            ):
                self.stop()
            self._running = self._running or _start_server(base, self._imports)
            self._started_with = early
            socket.send_fds(self._running[1], [request], fds)

    def stop(self) -> None:
        if self._running:
            (process, requests), self._running = self._running, None
            requests.close()
            process.kill()
            process.wait()


def _start_server(
    environment: dict[str, str], imports: Sequence[str]
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    ours, theirs = packet_sockets()
    program = sys.executable, "-P", "-m", "popcorn_kit.worker.fork_server"
    with theirs:
        process = subprocess.Popen(
            [*program, str(theirs.fileno()), *imports],
            cwd="/",
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    return process, ours


FORK_SERVER = ForkServer()


@cache
def server_with(imports: tuple[str, ...]) -> ForkServer:
    """Another server, since a worker that would not import these must not find them imported."""
    return ForkServer(imports)
