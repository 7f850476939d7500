"""Telling the parent how long work in the emulator is getting on."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from popcorn_kit.model.protocol import Progress

_SECONDS = 2


class Activity:
    def __init__(
        self, notify: Callable[[object], None], pause: Callable[[], AbstractContextManager[object]]
    ) -> None:
        self._notify, self._pause = notify, pause
        self._describe: Callable[[], str] | None = None
        threading.Thread(target=self._report, daemon=True).start()

    @contextmanager
    def working(self, describe: Callable[[], str]) -> Iterator[None]:
        self._describe = describe
        try:
            with self._pause():
                yield
        finally:
            self._describe = None

    def _report(self) -> None:
        while True:
            time.sleep(_SECONDS)
            if describe := self._describe:
                self._notify(Progress(describe()))
