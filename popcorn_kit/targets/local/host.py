"""This machine as a host of workers."""

from collections.abc import Callable, Sequence

from popcorn_kit.base.cuda.machine import GpuState, Machine, gpu_state, this_machine
from popcorn_kit.base.device_queue import Ticket, queue_folder
from popcorn_kit.model.host import Host, Turn, Worker
from popcorn_kit.targets.local.worker import LocalWorker


class LocalHost:
    name = "this machine"

    def connect(self, progress: Callable[[str], None]) -> None:
        """This machine needs no connection."""

    def machine(self) -> Machine:
        return this_machine()

    def gpu_state(self, uuid: str) -> GpuState | None:
        return gpu_state(uuid)

    def start(
        self,
        device: str | None,
        wrapper: Sequence[str] = (),
        cold: bool = False,
        imports: Sequence[str] = (),
    ) -> Worker:
        return LocalWorker(device, wrapper, cold, imports)

    def join_queue(self, uuid: str | None, label: str) -> Turn:
        return Ticket(queue_folder(uuid), True, label)

    def reset(self) -> None:
        """There is nothing to reset, since no local process outlasts the command."""


LOCAL: Host = LocalHost()
