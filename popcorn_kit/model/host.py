"""The engine's interfaces to a machine and to its workers. `targets` implements them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from popcorn_kit.base.cuda.machine import GpuState, Machine
from popcorn_kit.errors import KitError

RUN_FOLDER = "{worker}"  # in a wrapper or a tool's command, stands for the worker's run folder


@dataclass
class WorkerLostError(Exception):
    """The worker died, timed out or printed endlessly (`flood`) before it replied.

    `stalled` is a timeout outside the submission, in the problem's code or the kit's.
    """

    reason: Literal["ended", "timeout", "stalled", "flood"]
    status: int | None = None  # negative for a signal
    stack: str = ""


class ConnectionLostError(KitError):
    """A remote machine cannot be reached, or the connection to it has dropped."""


Checkpoint = Callable[[], None]  # called during waits; raises to cancel the run


class Worker(Protocol):
    """A child process that imports torch and answers the requests of `model.protocol`."""

    @property
    def printed(self) -> str: ...
    def put(self, files: Mapping[str, bytes]) -> None: ...
    def send(self, request: object) -> None: ...
    def receive(self, timeout: float, checkpoint: Checkpoint = ...) -> object: ...
    def is_alive(self) -> bool: ...
    def finish(self, timeout: float) -> None: ...
    def read(self, name: str) -> bytes | None: ...
    def run_tool(self, command: Sequence[str]) -> tuple[str, str]: ...
    def close(self) -> None: ...


class Turn(Protocol):
    """A place in a device's queue, which gives the device to its holder alone."""

    def wait(self, seconds: float) -> tuple[str, ...]:
        """Wait up to that long. Return the labels of the runs that are still ahead."""

    def close(self) -> None: ...


class Host(Protocol):
    """A local or remote machine that starts workers."""

    name: str

    def connect(self, progress: Callable[[str], None]) -> None: ...
    def machine(self) -> Machine: ...
    def gpu_state(self, uuid: str) -> GpuState | None: ...
    def start(
        self,
        device: str | None,
        wrapper: Sequence[str] = (),
        cold: bool = False,
        imports: Sequence[str] = (),
    ) -> Worker:
        """`imports` are slow modules that the worker will need, and may get ready-made."""

    def join_queue(self, uuid: str | None, label: str) -> Turn: ...
    def reset(self) -> None:
        """Discard any warm processes, since the packages installed there may soon change."""


class WorkerSupply(Protocol):
    """Hands out workers that were started ahead of time."""

    device: str | None  # the device that the workers were started for

    def take(self) -> Worker: ...
