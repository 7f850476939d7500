"""A worker on this machine."""

import contextlib
import os
import selectors
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from popcorn_kit.base.bounded_output import BoundedOutput
from popcorn_kit.base.linux import IS_LINUX
from popcorn_kit.base.supervisor import kill_session
from popcorn_kit.model.host import RUN_FOLDER, WorkerLostError
from popcorn_kit.model.protocol import INTERNAL_TIMEOUT, CallState, decode, encode
from popcorn_kit.targets.local.environment import worker_environment
from popcorn_kit.targets.local.launch import FORK_SERVER, ChildFds, server_with, spawn
from popcorn_kit.targets.local.run_folder import RunFolder

# A call floods its output if it prints over FLOOD_BYTES in each of FLOOD_SECONDS seconds in a row.
FLOOD_BYTES, FLOOD_SECONDS = 1 << 16, 5
_TICK_SECONDS, _CLOSE_SECONDS = 0.02, 15


class LocalWorker:
    """A worker process: forked by the fork server, unless it has a `wrapper` or starts `cold`."""

    def __init__(
        self,
        device: str | None,
        wrapper: Sequence[str] = (),
        cold: bool = False,
        imports: Sequence[str] = (),
    ) -> None:
        environment = worker_environment(device)
        self.folder, self.output = RunFolder(), BoundedOutput()
        pairs = [socket.socketpair(), socket.socketpair()]
        (self._channel, _), (self._supervisor, _) = pairs
        self._output_fd, writable = os.pipe()
        fds = ChildFds(pairs[0][1].detach(), writable, pairs[1][1].detach())
        root, per_run = self.folder.root, self.folder.environment(cold)
        self._process = None
        try:
            if wrapper or cold or not IS_LINUX:  # macOS does not promise that a fork works
                self._process = spawn(root, environment | per_run, fds, self._expand_root(wrapper))
            else:
                # The emulated GPU must be in place before torch's compiler is imported.
                is_early = imports and device != "cpu" and Path("/dev/nvidiactl").exists()
                server = server_with(tuple(imports)) if is_early else FORK_SERVER
                server.fork(root, environment, per_run, fds)
        finally:
            for descriptor in fds:
                os.close(descriptor)
        self._pending = b""
        self._call_state = CallState(None, is_running=False)
        self._from_supervisor = b""  # a line with the worker's pid, then one with its exit status
        self._selector = selectors.DefaultSelector()
        for source in (self._channel, self._output_fd, self._supervisor):
            self._selector.register(source, selectors.EVENT_READ)

    @property
    def printed(self) -> str:
        return self.output.text

    def put(self, files: Mapping[str, bytes]) -> None:
        self.folder.put(files)

    def read(self, name: str) -> bytes | None:
        """The content of a file that the wrapper has written in the run folder, if it exists."""
        file = self.folder.root / name
        return file.read_bytes() if file.is_file() else None

    def run_tool(self, command: Sequence[str]) -> tuple[str, str]:
        """Run a command on the worker's machine, and return its stdout and stderr."""
        done = subprocess.run(
            self._expand_root(command),
            env={**os.environ, "LC_ALL": "C"},  # or numbers would follow the locale
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        return done.stdout, done.stderr

    def send(self, request: object) -> None:
        with contextlib.suppress(OSError):  # the next receive reports how the worker ended
            self._channel.sendall(encode(request))

    def receive(self, timeout: float, checkpoint: Callable[[], None] = lambda: None) -> object:
        """The next record. Raises WorkerLostError on an exit, a timeout or an output flood.

        `timeout` limits the submission's code. Other code gets INTERNAL_TIMEOUT if that is more.
        """
        limit = timeout if self._call_state.is_running else max(timeout, INTERNAL_TIMEOUT)
        started, counted = time.monotonic(), self.output.size
        second = loud_seconds = 0
        record = self._take_record()
        while record is None:
            checkpoint()
            status = self._exit_status
            has_read = self._poll(wait=_TICK_SECONDS if status is None else 0)
            elapsed = time.monotonic() - started
            if (record := self._take_record()) is not None:
                break
            # Go by the exit status, since a forked child may keep the channel from reaching EOF.
            if status is not None and not has_read:
                raise WorkerLostError("ended", status, self._stack())
            if int(elapsed) > second:
                loud_seconds = loud_seconds + 1 if self.output.size - counted > FLOOD_BYTES else 0
                second, counted = int(elapsed), self.output.size
            if loud_seconds >= FLOOD_SECONDS:
                raise WorkerLostError("flood", stack=self._live_stack())
            if elapsed > limit:
                stack = self._live_stack()
                raise WorkerLostError(
                    "timeout" if self._call_state.is_running else "stalled", stack=stack
                )
        return record

    def _take_record(self) -> object:
        """The next record, or None. A new CallState goes first, since a reply may refer to it."""
        if (latest := self.folder.call_state.read()) and (
            state := CallState.from_bytes(latest)
        ) != self._call_state:
            self._call_state = state
            return self._call_state
        if b"\n" not in self._pending:
            return None
        line, _, self._pending = self._pending.partition(b"\n")
        return decode(line)

    def is_alive(self) -> bool:
        for _ in range(4):
            self._poll(wait=0)
        return self._exit_status is None

    def finish(self, timeout: float) -> None:
        """Let the worker exit by itself, for a wrapper that reports at the end."""
        self._channel.shutdown(socket.SHUT_WR)
        with contextlib.suppress(WorkerLostError):
            self.receive(timeout)

    def kill(self) -> None:
        """Stop the worker and collect its output. Only `close` waits until it has gone."""
        if self._pid:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)
        self._drain()

    def close(self) -> None:
        if self._pid:  # the supervisor does this too, but the submission may have killed it
            kill_session(self._pid)
        self._supervisor.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + _CLOSE_SECONDS
        while self._pid and self._has_supervisor and time.monotonic() < deadline:
            self._poll(wait=_TICK_SECONDS)
        self._drain()
        if self._process:
            self._process.wait()
        for resource in (self._selector, self._channel, self._supervisor):
            resource.close()
        os.close(self._output_fd)
        self.folder.remove()

    def _drain(self) -> None:
        for _ in range(16):  # bounded, in case a daemon has escaped with the pipe
            self._poll(wait=0)

    def _expand_root(self, command: Sequence[str]) -> list[str]:
        return [word.replace(RUN_FOLDER, str(self.folder.root)) for word in command]

    @property
    def _has_supervisor(self) -> bool:
        return self._supervisor in self._selector.get_map()

    @property
    def _pid(self) -> int | None:
        return next(map(int, self._from_supervisor.split()), None)

    @property
    def _exit_status(self) -> int | None:
        """The exit status, or None while running. Losing the supervisor counts as SIGKILL."""
        if reported := self._from_supervisor.split()[1:]:
            return int(reported[0])
        return None if self._has_supervisor else -signal.SIGKILL

    def _poll(self, wait: float) -> bool:
        """Buffer what the worker and its supervisor have sent. True if anything was readable."""
        events = self._selector.select(wait)
        for key, _ in events:
            try:
                chunk = os.read(key.fd, 1 << 16)
            except ConnectionResetError:
                chunk = b""
            if not chunk:
                self._selector.unregister(key.fileobj)
            elif key.fileobj is self._channel:
                self._pending += chunk
            elif key.fileobj is self._supervisor:
                self._from_supervisor += chunk
            else:
                self.output.add(chunk)
        return bool(events)

    def _live_stack(self) -> str:
        if self._pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGUSR1)  # makes the worker dump its stacks
            time.sleep(0.2)
        return self._stack()

    def _stack(self) -> str:
        stacks = self.folder.stacks
        return stacks.read_text(errors="replace") if stacks.exists() else ""
