"""Calls to an agent, from any number of threads."""

import itertools
import math
import secrets
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from popcorn_kit.errors import KitError
from popcorn_kit.model.host import Checkpoint, ConnectionLostError
from popcorn_kit.targets.remote import wire
from popcorn_kit.targets.remote.deploy import Pipe

_TICK_SECONDS, _CLOSE_SECONDS = 0.02, 8


class Connection:
    def __init__(self, pipe: Pipe, name: str, idle_seconds: float = math.inf) -> None:
        """The agent is ended after `idle_seconds` without a call, as under an idle --watch."""
        self._pipe, self._name, self._idle_seconds = pipe, name, idle_seconds
        self._used_at = time.monotonic()
        self._unanswered_pings = 0  # a count, since a clock would run on while the kit is suspended
        # The ids have a random prefix, since answers to an earlier command may still arrive.
        self._ids = (f"{token}-{n}" for token in [secrets.token_hex(4)] for n in itertools.count())
        self._waiting: dict[str, Future[wire.Answer]] = {}
        self._lock = threading.Lock()
        self._ended = threading.Event()
        threading.Thread(target=self._listen, daemon=True).start()
        threading.Thread(target=self._ping, daemon=True).start()

    @property
    def is_open(self) -> bool:
        return not self._ended.is_set()

    def call(self, method: str, *arguments: object, checkpoint: Checkpoint = lambda: None) -> Any:
        """Call the method of that name on the agent's `_Resources`, and wait for its result."""
        answer: Future[wire.Answer] = Future()
        with self._lock:
            call = wire.Call(next(self._ids), method, arguments)
            self._waiting[call.id] = answer
        self._write(wire.to_line(call))
        while not wait([answer], _TICK_SECONDS).done:
            checkpoint()
            if not self.is_open and not answer.done():
                is_silent = self._unanswered_pings >= wire.SILENT_PINGS
                reason = "It has stopped answering." if is_silent else self._pipe.why_ended()
                raise ConnectionLostError(
                    f"The connection to {self._name} was lost. {reason}".strip()
                )
        if (error := answer.result().error) is not None:
            raise KitError(f"On {self._name}: {error}")
        return answer.result().value

    def close_resource(self, handle: int) -> str | None:
        """Close a worker or a turn, and return the worker's output if it has grown."""
        # A timeout is harmless: the agent closes everything when the connection ends.
        deadline = time.monotonic() + _CLOSE_SECONDS

        def checkpoint() -> None:
            if time.monotonic() > deadline:
                raise TimeoutError

        with suppress(ConnectionLostError, TimeoutError):
            printed: str | None = self.call("close", handle, checkpoint=checkpoint)
            return printed
        return None

    def close(self) -> None:
        """End the agent, and wait until it has gone."""
        self._write(wire.QUIT + b"\n")
        self._ended.wait(wire.PING_SECONDS)

    def _write(self, data: bytes) -> None:
        with self._lock:
            if self.is_open:
                self._pipe.write(data)

    def _listen(self) -> None:
        def read() -> bytes:
            chunk, self._unanswered_pings = self._pipe.read(), 0
            return chunk

        for line in wire.lines_of(read):
            answer = wire.from_line(line)
            if isinstance(answer, wire.Answer) and answer.id in self._waiting:
                self._used_at = time.monotonic()
                self._waiting.pop(answer.id).set_result(answer)
        with self._lock:
            self._pipe.close()
            self._ended.set()

    def _ping(self) -> None:
        while not self._ended.wait(wire.PING_SECONDS):
            if self._unanswered_pings >= wire.SILENT_PINGS:
                self._ended.set()
            self._unanswered_pings += 1
            is_idle = not self._waiting and time.monotonic() > self._used_at + self._idle_seconds
            self._write((wire.QUIT if is_idle else wire.PING) + b"\n")
