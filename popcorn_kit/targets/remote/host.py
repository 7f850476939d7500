"""A machine and its workers, through the agent there."""

import base64
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from popcorn_kit.base.cuda.machine import GpuState, Machine
from popcorn_kit.model.host import Checkpoint, ConnectionLostError, Turn, Worker, WorkerLostError
from popcorn_kit.model.protocol import Prepare, decode, encode
from popcorn_kit.targets.remote.connection import Connection
from popcorn_kit.targets.remote.deploy import Pipe
from popcorn_kit.targets.remote.wire import Received, as_base64


class RemoteHost:
    """A host that connects on first use, and reconnects if its connection has been lost."""

    def __init__(
        self,
        name: str,
        open_pipe: Callable[[Callable[[str], None]], Pipe],
        end_kept_alive: Callable[[], None] = lambda: None,
        idle_seconds: float = math.inf,
    ) -> None:
        """`end_kept_alive` ends a connection that is kept alive from an earlier command."""
        self.name, self._open_pipe, self._end_kept_alive = name, open_pipe, end_kept_alive
        self._idle_seconds = idle_seconds
        self._current: Connection | None = None
        self._machine: Machine | None = None
        self._lock = threading.Lock()

    def connect(self, progress: Callable[[str], None]) -> None:
        self._connection(progress)

    def machine(self) -> Machine:
        connection = self._connection()
        self._machine = self._machine or connection.call("machine")
        return self._machine

    def gpu_state(self, uuid: str) -> GpuState | None:
        state: GpuState | None = self._connection().call("gpu_state", uuid)
        return state

    def start(
        self,
        device: str | None,
        wrapper: Sequence[str] = (),
        cold: bool = False,
        imports: Sequence[str] = (),
    ) -> Worker:
        connection = self._connection()
        return RemoteWorker(connection, connection.call("start", device, wrapper, cold, imports))

    def join_queue(self, uuid: str | None, label: str) -> Turn:
        connection = self._connection()
        return _RemoteTurn(connection, connection.call("join_queue", uuid, label))

    def reset(self) -> None:
        if self._current:
            self._current.close()
            self._current = None
        self._end_kept_alive()

    def _connection(self, progress: Callable[[str], None] = lambda message: None) -> Connection:
        with self._lock:
            if self._current is None or not self._current.is_open:
                self._current, self._machine = self._open(progress), None
            return self._current

    def _open(self, progress: Callable[[str], None]) -> Connection:
        return Connection(self._open_pipe(progress), self.name, self._idle_seconds)


class LocalAgentHost(RemoteHost):
    """This machine, through an agent whose workers get this command's folder and environment."""

    def _open(self, progress: Callable[[str], None]) -> Connection:
        connection = super()._open(progress)
        connection.call("adopt", str(Path.cwd()), list(os.environ.items()))
        return connection


class _RemoteTurn:
    def __init__(self, connection: Connection, handle: int) -> None:
        self._connection, self._handle = connection, handle

    def wait(self, seconds: float) -> tuple[str, ...]:
        return tuple(self._connection.call("use", self._handle, "wait", seconds))

    def close(self) -> None:
        self._connection.close_resource(self._handle)


class RemoteWorker:
    """A proxy for a LocalWorker that the agent owns."""

    def __init__(self, connection: Connection, handle: int) -> None:
        self._connection, self._handle = connection, handle
        self.printed = ""
        self._unsent: list[str] = []
        self._records: deque[object] = deque()

    def put(self, files: Mapping[str, bytes]) -> None:
        self._use("put", as_base64(files))

    def send(self, request: object) -> None:
        """Queue a request for the next receive. Prepare has no reply, so it is sent at once."""
        self._unsent.append(encode(request).decode())
        if isinstance(request, Prepare):
            self._exchange(None)

    def receive(self, timeout: float, checkpoint: Checkpoint = lambda: None) -> object:
        checkpoint()
        if not self._records:
            self._exchange(timeout, checkpoint)
        if isinstance(record := self._records.popleft(), WorkerLostError):
            raise record
        return record

    def is_alive(self) -> bool:
        with suppress(ConnectionLostError):
            return bool(self._use("is_alive"))
        return False

    def finish(self, timeout: float) -> None:
        self.printed = self._use("finish", timeout) or self.printed

    def read(self, name: str) -> bytes | None:
        text = self._use("read", name)
        return None if text is None else base64.b64decode(text)

    def run_tool(self, command: Sequence[str]) -> tuple[str, str]:
        stdout, stderr = self._use("run_tool", command)
        return stdout, stderr

    def close(self) -> None:
        self.printed = self._connection.close_resource(self._handle) or self.printed

    def _exchange(self, timeout: float | None, checkpoint: Checkpoint = lambda: None) -> None:
        requests, self._unsent = self._unsent, []
        received: Received = self._use("exchange", requests, timeout, checkpoint=checkpoint)
        self.printed = received.printed or self.printed
        self._records += (decode(line.encode()) for line in received.lines)
        if received.loss:
            self._records.append(WorkerLostError(*received.loss))  # type: ignore[arg-type]

    def _use(self, method: str, *arguments: object, checkpoint: Checkpoint = lambda: None) -> Any:
        return self._connection.call("use", self._handle, method, *arguments, checkpoint=checkpoint)
