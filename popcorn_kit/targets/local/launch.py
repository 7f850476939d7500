"""The two ways to start a worker under its keeper: as a new Python, or as a fork of a warm one."""

import json
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from popcorn_kit.base import supervisor

# Variables that Python, the loader or torch may read before the fork.
_READ_EARLY = ("PYTHON", "LD_", "OMP_", "MKL_", "OPENBLAS_", "TORCH", "PYTORCH", "CUDA", "KINETO")


class Ends(NamedTuple):
    """The worker's ends of its three connections."""

    channel: int
    output: int
    keeper: int


def spawn(
    root: Path, environment: dict[str, str], ends: Ends, wrapper: Sequence[str]
) -> subprocess.Popen[bytes]:
    worker = [sys.executable, "-P", "-m", "popcorn_kit.worker", str(ends.channel), str(root)]
    return subprocess.Popen(
        [sys.executable, "-I", "-S", supervisor.__file__, str(ends.keeper), *wrapper, *worker],
        cwd=root,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=ends.output,
        stderr=subprocess.STDOUT,
        pass_fds=[ends.channel, ends.keeper],
        start_new_session=True,
    )


class ForkServer:
    """A process that has imported torch, and has touched neither a GPU nor a submission.

    It ends when its socket closes, and so with the kit.
    """

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._started_with: dict[str, str] = {}
        self._turn = threading.Lock()

    def fork(self, root: Path, base: dict[str, str], own: dict[str, str], ends: Ends) -> None:
        """Returns at once: the request waits in the socket if torch is still being imported."""
        early = {name: value for name, value in base.items() if name.startswith(_READ_EARLY)}
        early.pop("CUDA_VISIBLE_DEVICES", None)  # read with the first context, so after the fork
        request = json.dumps([str(root), base | own]).encode()
        with self._turn:
            if self._running and (
                self._running[0].poll() is not None or early != self._started_with
            ):
                self._stop()
            self._running, self._started_with = self._running or _start_server(base), early
            socket.send_fds(self._running[1], [request], ends)

    def _stop(self) -> None:
        if self._running:
            (process, requests), self._running = self._running, None
            requests.close()
            process.kill()
            process.wait()


def _start_server(environment: dict[str, str]) -> tuple[subprocess.Popen[bytes], socket.socket]:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "popcorn_kit.worker.fork_server", str(theirs.fileno())],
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
