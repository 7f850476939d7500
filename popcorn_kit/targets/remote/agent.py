"""The agent: it starts workers for the kit, on calls that come by its standard input and output.

When that connection ends or falls silent, it kills its workers, gives up its turns and exits.
"""

import base64
import itertools
import os
import select
import signal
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
from popcorn_kit.base.device_queue import Ticket, queue_folder
from popcorn_kit.base.loaded_code import LoadedCode
from popcorn_kit.errors import KitError, unusable
from popcorn_kit.model.host import WorkerLostError
from popcorn_kit.model.protocol import CallState, decode, encode
from popcorn_kit.targets.local.worker import LocalWorker
from popcorn_kit.targets.remote import wire

# CallState records are batched for this long, so that each does not cost a round trip.
_BATCH_SECONDS = 0.25


@dataclass
class _Resource:
    """A worker, or a place in a device's queue."""

    close: Callable[[], None]
    worker: Any = None
    ticket: Any = None
    reported_size: int = 0  # bytes that the worker had printed when its output was last sent
    is_closing: bool = False
    mutex: threading.Lock = field(default_factory=threading.Lock)

    def checkpoint(self) -> None:
        if self.is_closing:
            raise CancelledError

    def new_output(self) -> str | None:
        """All of the worker's output, or None if it has not grown since the last call."""
        previous = self.reported_size
        self.reported_size = self.worker.output.size if self.worker else 0
        return self.worker.printed if previous != self.reported_size else None


class _Resources:
    """One command's workers and turns. The kit calls the public methods by name, as wire.Call."""

    def __init__(self, code: LoadedCode) -> None:
        self._code = code
        self._by_handle: dict[int, _Resource] = {}
        self._handles = itertools.count()
        self._is_released = False
        self._closing: list[threading.Thread] = []

    def is_current(self) -> bool:
        """Whether the agent's code is unchanged on disk. It may be edited, or its cache cleared."""
        return not self._code.is_stale

    def adopt(self, folder: str, variables: Sequence[tuple[str, str]]) -> None:
        """Take on the folder and environment of a command on the agent's own machine."""
        os.environ.clear()
        os.environ.update(variables)
        os.chdir(folder)

    def machine(self) -> Machine:
        return this_machine()

    def gpu_state(self, uuid: str) -> GpuState | None:
        self._await_closing()
        return gpu_state(uuid)

    def join_queue(self, uuid: str | None, label: str) -> int:
        self._await_closing()
        ticket = Ticket(queue_folder(uuid), True, label)
        return self._register(_Resource(ticket.close, ticket=ticket))

    def start(
        self, device: str | None, wrapper: Sequence[str], cold: bool, imports: Sequence[str]
    ) -> int:
        self._await_closing()
        worker = LocalWorker(device, wrapper, cold, imports)
        return self._register(_Resource(worker.close, worker))

    def use(self, handle: int, method: str, *arguments: Any) -> object:
        resource = self._by_handle[handle]
        with resource.mutex:
            resource.checkpoint()
            return _METHODS[method](resource, *arguments)

    def close(self, handle: int) -> str | None:
        if not (resource := self._by_handle.pop(handle, None)):
            return None
        resource.is_closing = True
        with resource.mutex:
            holds_turn = not all(each.worker for each in self._by_handle.copy().values())
            if not resource.worker or holds_turn or self._is_released:
                resource.close()
                return resource.new_output()
            # Destroying a CUDA context is slow, so only the GPU's next user waits for it.
            resource.worker.kill()
            output = resource.new_output()
            (thread := threading.Thread(target=resource.close)).start()
            self._closing.append(thread)
            return output

    def release(self) -> None:
        self._is_released = True
        turns_first = sorted(self._by_handle.copy().items(), key=lambda p: bool(p[1].worker))
        # The stack unwinds in reverse, so turns are given up once nothing runs on their devices.
        with ExitStack() as closing:
            for handle, _ in turns_first:
                closing.callback(self.close, handle)
        self._await_closing()

    def _await_closing(self) -> None:
        for thread in self._closing.copy():
            thread.join()
        self._closing[:] = filter(threading.Thread.is_alive, self._closing)

    def _register(self, resource: _Resource) -> int:
        self._by_handle[handle := next(self._handles)] = resource
        if self._is_released:
            self.close(handle)
        return handle


def _exchange(resource: _Resource, requests: Sequence[str], timeout: float | None) -> wire.Received:
    """Send the requests and, unless `timeout` is None, collect the worker's next records."""
    for request in requests:
        resource.worker.send(decode(request.encode()))
    lines, deadline = [], time.monotonic() + _BATCH_SECONDS
    try:
        while timeout is not None:
            record = resource.worker.receive(timeout, resource.checkpoint)
            lines.append(encode(record).decode())
            if not isinstance(record, CallState) or time.monotonic() > deadline:
                break
    except WorkerLostError as loss:
        return wire.Received(
            tuple(lines), (loss.reason, loss.status, loss.stack), resource.new_output()
        )
    return wire.Received(tuple(lines), None, resource.new_output())


def _finish(resource: _Resource, timeout: float) -> str | None:
    resource.worker.finish(timeout)
    return resource.new_output()


def _read(resource: _Resource, name: str) -> str | None:
    content = resource.worker.read(name)
    return None if content is None else base64.b64encode(content).decode()


def _put(resource: _Resource, files: Sequence[tuple[str, str]]) -> None:
    resource.worker.put({name: base64.b64decode(text) for name, text in files})


# The kit names these in its calls to `_Resources.use`.
_METHODS: dict[str, Callable[..., object]] = {
    "exchange": _exchange,
    "finish": _finish,
    "read": _read,
    "put": _put,
    "is_alive": lambda resource: resource.worker.is_alive(),
    "run_tool": lambda resource, command: resource.worker.run_tool(command),
    "wait": lambda resource, seconds: resource.ticket.wait(seconds),
}


def serve(silence: float | None = wire.SILENCE_SECONDS) -> NoReturn:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # stray prints go to stderr, so that they cannot corrupt the replies
    signal.signal(signal.SIGINT, lambda *_: None)  # docker and srun pass on the user's Ctrl-C
    code, home = LoadedCode(), Path.cwd()
    write_lock, resources = threading.Lock(), _Resources(code)

    def read() -> bytes:
        with suppress(OSError):
            if select.select([0], [], [], silence)[0]:
                return os.read(0, 1 << 16)
        return b""

    def answer(receiver: _Resources, call: wire.Call) -> None:
        try:
            reply = wire.Answer(call.id, getattr(receiver, call.method)(*call.arguments))
        except (KitError, OSError) as error:
            reply = wire.Answer(call.id, error=str(unusable(error)))
        except Exception as error:
            reply = wire.Answer(call.id, error=f"The kit's agent failed with {error!r}.")
        write(wire.to_line(reply))

    def write(line: bytes) -> None:
        with write_lock, suppress(OSError):
            replies.write(line)
            replies.flush()

    for line in itertools.takewhile(wire.QUIT.__ne__, wire.lines_of(read)):
        if line == wire.RELEASE:
            resources.release()
            resources = _Resources(code)
            with suppress(OSError):
                os.chdir(home)  # so that an idle agent keeps no disk mounted
        elif line == wire.PING:
            write(wire.PING + b"\n")
        elif isinstance(call := wire.from_line(line), wire.Call):
            threading.Thread(target=answer, args=[resources, call], daemon=True).start()
    resources.release()
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    serve(silence=None)  # on its own machine, a silent command is only suspended
