"""A worker on this machine."""

import contextlib
import os
import re
import selectors
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from popcorn_kit.errors import KitError
from popcorn_kit.paths import PACKAGE
from popcorn_kit.protocol import decode, encode
from popcorn_kit.targets import reaper
from popcorn_kit.targets.output import Output
from popcorn_kit.targets.workspace import Workspace

# Output counts as endless once a call has printed this much in each of so many seconds running.
FLOOD_BYTES, FLOOD_SECONDS = 1 << 16, 5


@dataclass
class WorkerLostError(Exception):
    reason: Literal["ended", "timeout", "flood"]
    status: int | None = None  # negative for a signal
    stack: str = ""


class LocalWorker:
    def __init__(
        self, workspace: Workspace, device: str | None, wrapper: Sequence[str] = ()
    ) -> None:
        self.output = Output()
        self._stacks = workspace.stacks
        self._pending = b""
        environment = _environment(workspace, device)
        self._channel, theirs = socket.socketpair()
        arguments = [str(theirs.fileno()), str(workspace.stacks)]
        with theirs:
            self._process = subprocess.Popen(
                [*wrapper, sys.executable, "-m", "popcorn_kit.worker", *arguments],
                cwd=workspace.stage,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", reaper.__file__, str(self._process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._process.stdout is not None
        self._printed = self._process.stdout
        self._ready = selectors.DefaultSelector()
        self._ready.register(self._channel, selectors.EVENT_READ)
        self._ready.register(self._printed, selectors.EVENT_READ)

    def send(self, request: object) -> None:
        with contextlib.suppress(OSError):  # the next receive says how the worker ended
            self._channel.sendall(encode(request))

    def receive(self, timeout: float) -> object:
        started, counted = time.monotonic(), self.output.size
        second = loud_seconds = 0
        while b"\n" not in self._pending:
            status = self._process.poll()
            is_busy = self._read(wait=0.1 if status is None else 0)
            elapsed = time.monotonic() - started
            if b"\n" in self._pending:
                break
            # Not the channel's end of file: a forked child may hold it open.
            if status is not None and not is_busy:
                raise WorkerLostError("ended", status, self._stack())
            if int(elapsed) > second:
                loud_seconds = loud_seconds + 1 if self.output.size - counted > FLOOD_BYTES else 0
                second, counted = int(elapsed), self.output.size
            if loud_seconds >= FLOOD_SECONDS:
                raise WorkerLostError("flood", stack=self._live_stack())
            if elapsed > timeout:
                raise WorkerLostError("timeout", stack=self._live_stack())
        line, _, self._pending = self._pending.partition(b"\n")
        return decode(line)

    def finish(self, timeout: float) -> None:
        """Let the worker exit by itself, for a wrapper that reports at the end."""
        self._channel.shutdown(socket.SHUT_WR)
        with contextlib.suppress(WorkerLostError):
            self.receive(timeout)

    def close(self) -> None:
        reaper.kill_session(self._process.pid)
        self._reaper.kill()
        self._reaper.communicate()
        self._process.wait()
        for _ in range(16):  # bounded, in case a daemon has escaped with the pipe
            self._read(wait=0)
        for resource in (self._ready, self._channel, self._printed):
            resource.close()

    def _read(self, wait: float) -> bool:
        events = self._ready.select(wait)
        for key, _ in events:
            try:
                chunk = os.read(key.fd, 1 << 16)
            except ConnectionResetError:
                chunk = b""
            if not chunk:
                self._ready.unregister(key.fileobj)
            elif key.fileobj is self._channel:
                self._pending += chunk
            else:
                self.output.add(chunk)
        return bool(events)

    def _live_stack(self) -> str:
        self._process.send_signal(signal.SIGUSR1)
        time.sleep(0.2)
        return self._stack()

    def _stack(self) -> str:
        return self._stacks.read_text(errors="replace") if self._stacks.exists() else ""


def _environment(workspace: Workspace, device: str | None) -> dict[str, str]:
    environment = dict(os.environ)
    # The server sets neither, and each changes what a submission builds or runs.
    for name in ("TORCH_CUDA_ARCH_LIST", "TRITON_INTERPRET"):
        environment.pop(name, None)
    inherited = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    python_path = [str(Path(entry).absolute()) for entry in inherited]
    if str(PACKAGE.parent) != sysconfig.get_path("purelib"):
        python_path.append(str(PACKAGE.parent))
    python_path[:0] = _torch_without_spaces(workspace)
    environment |= {
        "PYTHONPATH": os.pathsep.join(python_path),
        "PYTHONUNBUFFERED": "1",
        "PYTHONIOENCODING": "utf-8:backslashreplace",
        # ninja lives beside the interpreter, and its environment may not be activated.
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), environment.get("PATH", "")]),
        "TORCH_EXTENSIONS_DIR": str(workspace.extensions),
        "KINETO_LOG_LEVEL": "5",
    }
    # torch's CPU threads would spin while idle, which slows two runs on one machine tenfold.
    environment.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if device is not None:
        environment["CUDA_VISIBLE_DEVICES"] = _visible(device)
    return environment


def _torch_without_spaces(workspace: Workspace) -> list[str]:
    """torch gives the linker its own folder unquoted, so one with a space needs another name."""
    spec = find_spec("torch")
    if not (spec and spec.origin and " " in spec.origin):
        return []
    alias = workspace.root / "packages" / "torch"
    alias.parent.mkdir(exist_ok=True)
    alias.unlink(missing_ok=True)
    alias.symlink_to(Path(spec.origin).parent)
    return [str(alias.parent)]


def _visible(device: str) -> str:
    """The worker sees one GPU, so that a submission's plain "cuda" is the chosen one."""
    if device == "cpu":
        return ""
    chosen = re.fullmatch(r"cuda(?::([0-9]{1,3}))?", device)
    if not chosen:
        raise KitError(f"Unknown device {device!r}. Use cpu, cuda or cuda:N.")
    index, visible = int(chosen[1] or 0), os.environ.get("CUDA_VISIBLE_DEVICES")
    return str(index) if visible is None else "".join(visible.split(",")[index : index + 1])
