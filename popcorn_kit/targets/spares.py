"""Workers that are started before they are needed, so that their CUDA context is ready."""

from collections import deque
from contextlib import AbstractContextManager

from popcorn_kit.protocol import Prepare
from popcorn_kit.targets.local import LocalWorker


class Spares(AbstractContextManager["Spares"]):
    def __init__(self, device: str | None) -> None:
        self._device = device
        self._waiting: deque[LocalWorker] = deque()

    def stock(self, count: int) -> None:
        while len(self._waiting) < count:
            self._waiting.append(LocalWorker(self._device))
            self._waiting[-1].send(Prepare())

    def take(self) -> LocalWorker:
        """Each has seen no problem and no submission, and serves one run."""
        while self._waiting:
            worker = self._waiting.popleft()
            if worker.is_alive():
                return worker
            worker.close()
        return LocalWorker(self._device)

    def __exit__(self, *error: object) -> None:
        while self._waiting:
            self._waiting.pop().close()
