"""The kit's agent on another machine. It serves calls on its standard input and output.

Whenever that link ends or falls silent, it kills its workers, gives up its locks and exits.
"""

import base64
import itertools
import os
import select
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from popcorn_kit.base.cuda.machine import GpuState, Machine, gpu_state, this_machine
from popcorn_kit.errors import KitError, unusable
from popcorn_kit.model.host import WorkerLostError
from popcorn_kit.model.protocol import Step, decode, encode
from popcorn_kit.targets.local.locks import acquired, device_lock_path
from popcorn_kit.targets.local.worker import LocalWorker
from popcorn_kit.targets.remote import wire

# Steps are gathered for this long, so that a hundred samples do not cost a hundred round trips.
_GATHER_SECONDS = 0.25
_LOCK_SECONDS = 0.5


@dataclass
class _Resource:
    """A worker or a lock."""

    close: Callable[[], None]
    worker: Any = None
    told: int = 0  # bytes of the worker's output
    is_closing: bool = False
    turn: threading.Lock = field(default_factory=threading.Lock)

    def checkpoint(self) -> None:
        if self.is_closing:
            raise CancelledError

    def new_output(self) -> str | None:
        size, self.told = self.told, self.worker.output.size if self.worker else 0
        return self.worker.printed if size != self.told else None


class _Resources:
    """All that one command of the kit holds here. Its public methods are the calls."""

    def __init__(self) -> None:
        self._held: dict[int, _Resource] = {}
        self._numbers = itertools.count()
        self._is_gone = False

    def is_whole(self) -> bool:
        """Its code lies in a cache, which may have been cleared since it started."""
        return Path(__file__).exists()

    def machine(self) -> Machine:
        return this_machine()

    def gpu_state(self, uuid: str) -> GpuState | None:
        return gpu_state(uuid)

    def lock(self, uuid: str | None, is_patient: bool) -> int | None:
        lock = acquired(device_lock_path(uuid), _LOCK_SECONDS * is_patient)
        return self._keep(_Resource(lock.release)) if lock else None

    def start(self, device: str | None, wrapper: Sequence[str], cold: bool) -> int:
        worker = LocalWorker(device, wrapper, cold)
        return self._keep(_Resource(worker.close, worker))

    def use(self, number: int, method: str, *arguments: Any) -> object:
        held = self._held[number]
        with held.turn:
            held.checkpoint()
            return _ON_WORKERS[method](held, *arguments)

    def close(self, number: int) -> str | None:
        if held := self._held.pop(number, None):
            held.is_closing = True
            with held.turn:
                held.close()
        return held.new_output() if held else None

    def release(self) -> None:
        self._is_gone = True
        with ExitStack() as closing:  # the locks last, once nothing runs on their devices
            for number, _ in sorted(self._held.copy().items(), key=lambda p: bool(p[1].worker)):
                closing.callback(self.close, number)

    def _keep(self, held: _Resource) -> int:
        self._held[number := next(self._numbers)] = held
        if self._is_gone:
            self.close(number)
        return number


def _exchange(held: _Resource, requests: Sequence[str], timeout: float | None) -> wire.Received:
    for request in requests:
        held.worker.send(decode(request.encode()))
    lines, deadline = [], time.monotonic() + _GATHER_SECONDS
    try:
        while timeout is not None:
            record = held.worker.receive(timeout, held.checkpoint)
            lines.append(encode(record).decode())
            if not isinstance(record, Step) or time.monotonic() > deadline:
                break
    except WorkerLostError as loss:
        return wire.Received(
            tuple(lines), (loss.reason, loss.status, loss.stack), held.new_output()
        )
    return wire.Received(tuple(lines), None, held.new_output())


def _finish(held: _Resource, timeout: float) -> str | None:
    held.worker.finish(timeout)
    return held.new_output()


def _read(held: _Resource, name: str) -> str | None:
    content = held.worker.read(name)
    return None if content is None else base64.b64encode(content).decode()


_ON_WORKERS: dict[str, Callable[..., object]] = {
    "exchange": _exchange,
    "finish": _finish,
    "read": _read,
    "put": lambda held, files: held.worker.put({n: base64.b64decode(text) for n, text in files}),
    "is_alive": lambda held: held.worker.is_alive(),
    "run_tool": lambda held, command: held.worker.run_tool(command),
}


def serve(silence: float = wire.SILENCE_SECONDS) -> NoReturn:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # nothing else may write into the link
    turn, resources = threading.Lock(), _Resources()

    def read() -> bytes:
        with suppress(OSError):
            if select.select([0], [], [], silence)[0]:
                return os.read(0, 1 << 16)
        return b""

    def answer(asked: _Resources, call: wire.Call) -> None:
        try:
            reply = wire.Answer(call.id, getattr(asked, call.method)(*call.arguments))
        except (KitError, OSError) as error:
            reply = wire.Answer(call.id, error=str(unusable(error)))
        except Exception as error:
            reply = wire.Answer(call.id, error=f"The kit's agent failed with {error!r}.")
        with turn, suppress(OSError):
            replies.write(wire.to_line(reply))
            replies.flush()

    for line in itertools.takewhile(wire.QUIT.__ne__, wire.lines_of(read)):
        if line == wire.RELEASE:
            resources.release()
            resources = _Resources()
        elif isinstance(call := wire.from_line(line), wire.Call):
            threading.Thread(target=answer, args=[resources, call], daemon=True).start()
    resources.release()
    sys.stderr.flush()
    os._exit(0)
