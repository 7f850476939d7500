"""Workers that are started before they are needed, so that their CUDA context is ready."""

from collections import deque
from contextlib import AbstractContextManager

from popcorn_kit.model.host import Host, Worker
from popcorn_kit.model.protocol import Prepare
from popcorn_kit.targets.local.host import LOCAL


class SpareWorkers(AbstractContextManager["SpareWorkers"]):
    def __init__(self, device: str | None, host: Host = LOCAL) -> None:
        self.device, self._host = device, host
        self._waiting: deque[Worker] = deque()

    def fill_to(self, count: int, imports: tuple[str, ...] = (), is_idle: bool = False) -> None:
        """Start workers until `count` are waiting."""
        while len(self._waiting) < count:
            self._waiting.append(self._host.start(self.device))
            self._waiting[-1].send(Prepare(imports, is_idle))

    def take(self) -> Worker:
        """A worker for one run. It has loaded no problem and no submission yet."""
        while self._waiting:
            worker = self._waiting.popleft()
            if worker.is_alive():
                return worker
            worker.close()
        return self._host.start(self.device)

    def __exit__(self, *error: object) -> None:
        while self._waiting:
            self._waiting.pop().close()
