"""This machine as a host of workers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from popcorn_kit.base.cuda.machine import GpuState, Machine, gpu_state, this_machine
from popcorn_kit.model.host import Checkpoint, Host, Worker
from popcorn_kit.targets.local.locks import device_lock_path, hold_lock
from popcorn_kit.targets.local.worker import LocalWorker


class LocalHost:
    name = "this machine"

    def connect(self, progress: Callable[[str], None]) -> None:
        """This machine needs no connection."""

    def machine(self) -> Machine:
        return this_machine()

    def gpu_state(self, uuid: str) -> GpuState | None:
        return gpu_state(uuid)

    def start(self, device: str | None, wrapper: Sequence[str] = (), cold: bool = False) -> Worker:
        return LocalWorker(device, wrapper, cold)

    def lock_device(
        self, uuid: str | None, on_wait: Checkpoint, checkpoint: Checkpoint
    ) -> AbstractContextManager[None]:
        return hold_lock(device_lock_path(uuid), on_wait, checkpoint)

    def reset(self) -> None:
        """There is nothing to reset, since no local process outlasts the command."""


LOCAL: Host = LocalHost()
