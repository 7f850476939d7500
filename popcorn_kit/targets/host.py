"""What the rest of the kit may ask of a machine, and this machine's answers."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from popcorn_kit.machines import GpuState, Machine, gpu_state, this_machine
from popcorn_kit.targets.local import LocalWorker
from popcorn_kit.targets.locks import device_lock_path, held

Checkpoint = Callable[[], None]


class Worker(Protocol):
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


class Host(Protocol):
    name: str

    def connect(self, progress: Callable[[str], None]) -> None: ...
    def machine(self) -> Machine: ...
    def gpu_state(self, uuid: str) -> GpuState | None: ...
    def start(
        self, device: str | None, wrapper: Sequence[str] = (), cold: bool = False
    ) -> Worker: ...
    def held(
        self, uuid: str | None, on_wait: Checkpoint, checkpoint: Checkpoint
    ) -> AbstractContextManager[None]: ...
    def reset(self) -> None:
        """Keep nothing warm, since what is installed there may be about to change."""


class LocalHost:
    name = "this machine"

    def connect(self, progress: Callable[[str], None]) -> None:
        """It is always there."""

    def machine(self) -> Machine:
        return this_machine()

    def gpu_state(self, uuid: str) -> GpuState | None:
        return gpu_state(uuid)

    def start(self, device: str | None, wrapper: Sequence[str] = (), cold: bool = False) -> Worker:
        return LocalWorker(device, wrapper, cold)

    def held(
        self, uuid: str | None, on_wait: Checkpoint, checkpoint: Checkpoint
    ) -> AbstractContextManager[None]:
        return held(device_lock_path(uuid), on_wait, checkpoint)

    def reset(self) -> None:
        """Nothing here outlasts the command."""


LOCAL: Host = LocalHost()
