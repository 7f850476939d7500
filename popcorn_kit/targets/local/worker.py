"""A worker on this machine."""

import contextlib
import os
import selectors
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence

from popcorn_kit.base.bounded_output import BoundedOutput
from popcorn_kit.base.supervisor import kill_session
from popcorn_kit.model.host import ROOT, WorkerLostError
from popcorn_kit.model.protocol import decode, encode
from popcorn_kit.targets.local.environment import worker_environment
from popcorn_kit.targets.local.launch import FORK_SERVER, Ends, spawn
from popcorn_kit.targets.local.run_folder import RunFolder

# Output counts as endless once a call has printed this much in each of so many seconds running.
FLOOD_BYTES, FLOOD_SECONDS = 1 << 16, 5
_TICK_SECONDS, _CLOSE_SECONDS = 0.02, 15


class LocalWorker:
    """A fork of the warm process, unless it runs under a `wrapper` or must start `cold`."""

    def __init__(self, device: str | None, wrapper: Sequence[str] = (), cold: bool = False) -> None:
        environment = worker_environment(device)
        self.folder, self.output = RunFolder(), BoundedOutput()
        pairs = [socket.socketpair(), socket.socketpair()]
        (self._channel, _), (self._keeper, _) = pairs
        self._printed, writable = os.pipe()
        ends = Ends(pairs[0][1].detach(), writable, pairs[1][1].detach())
        root, own = self.folder.root, self.folder.variables(cold)
        self._process = None
        try:
            if wrapper or cold:
                self._process = spawn(root, environment | own, ends, self._placed(wrapper))
            else:
                FORK_SERVER.fork(root, environment, own, ends)
        finally:
            for descriptor in ends:
                os.close(descriptor)
        self._pending = self._from_keeper = b""
        self._ready = selectors.DefaultSelector()
        for source in (self._channel, self._printed, self._keeper):
            self._ready.register(source, selectors.EVENT_READ)

    @property
    def printed(self) -> str:
        return self.output.text

    def put(self, files: Mapping[str, bytes]) -> None:
        self.folder.put(files)

    def read(self, name: str) -> bytes | None:
        """A file that its wrapper has written."""
        file = self.folder.root / name
        return file.read_bytes() if file.is_file() else None

    def run_tool(self, command: Sequence[str]) -> tuple[str, str]:
        """Its stdout and stderr."""
        done = subprocess.run(
            self._placed(command),
            env={**os.environ, "LC_ALL": "C"},  # numbers follow the locale
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        return done.stdout, done.stderr

    def send(self, request: object) -> None:
        with contextlib.suppress(OSError):  # the next receive says how the worker ended
            self._channel.sendall(encode(request))

    def receive(self, timeout: float, checkpoint: Callable[[], None] = lambda: None) -> object:
        started, counted = time.monotonic(), self.output.size
        second = loud_seconds = 0
        while b"\n" not in self._pending:
            checkpoint()
            status = self._status
            is_busy = self._read(wait=_TICK_SECONDS if status is None else 0)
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

    def is_alive(self) -> bool:
        for _ in range(4):
            self._read(wait=0)
        return self._status is None

    def finish(self, timeout: float) -> None:
        """Let the worker exit by itself, for a wrapper that reports at the end."""
        self._channel.shutdown(socket.SHUT_WR)
        with contextlib.suppress(WorkerLostError):
            self.receive(timeout)

    def close(self) -> None:
        if self._pid:  # the keeper does this too, but the submission may have killed it
            kill_session(self._pid)
        self._keeper.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + _CLOSE_SECONDS
        while self._pid and self._has_keeper and time.monotonic() < deadline:
            self._read(wait=_TICK_SECONDS)
        for _ in range(16):  # bounded, in case a daemon has escaped with the pipe
            self._read(wait=0)
        if self._process:
            self._process.wait()
        for resource in (self._ready, self._channel, self._keeper):
            resource.close()
        os.close(self._printed)
        self.folder.remove()

    def _placed(self, command: Sequence[str]) -> list[str]:
        return [word.replace(ROOT, str(self.folder.root)) for word in command]

    @property
    def _has_keeper(self) -> bool:
        return self._keeper in self._ready.get_map()

    @property
    def _pid(self) -> int | None:
        return next(map(int, self._from_keeper.split()), None)

    @property
    def _status(self) -> int | None:
        told = self._from_keeper.split()[1:]
        return int(told[0]) if told else None if self._has_keeper else -signal.SIGKILL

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
            elif key.fileobj is self._keeper:
                self._from_keeper += chunk
            else:
                self.output.add(chunk)
        return bool(events)

    def _live_stack(self) -> str:
        if self._pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGUSR1)
            time.sleep(0.2)
        return self._stack()

    def _stack(self) -> str:
        stacks = self.folder.stacks
        return stacks.read_text(errors="replace") if stacks.exists() else ""
