"""The files that have been saved in some folders."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from queue import Empty, SimpleQueue

import watchfiles

# An editor saves in several steps. They count as one once nothing has happened for this long.
_QUIET_MS = 20


class Saves(AbstractContextManager["Saves"]):
    """Folders are watched, not files: many editors save by replacing the file."""

    def __init__(self) -> None:
        self._batches: SimpleQueue[set[Path]] = SimpleQueue()
        self._folders: set[Path] = set()
        self._threads: list[threading.Thread] = []
        self._stop = threading.Event()

    def follow(self, folders: set[Path]) -> None:
        """No save after this call is missed."""
        if new := {folder for folder in folders - self._folders if folder.is_dir()}:
            self._folders |= new
            changes = watchfiles.watch(
                *new,
                watch_filter=None,
                step=_QUIET_MS,
                debounce=200,
                stop_event=self._stop,
                rust_timeout=_QUIET_MS,
                yield_on_timeout=True,
                recursive=False,
            )
            self._put(next(changes))  # it starts watching at its first step
            self._threads.append(threading.Thread(target=self._collect, args=[changes]))
            self._threads[-1].start()

    def take(self, wait: bool) -> set[Path]:
        saved = self._batches.get() if wait else set()
        try:
            while True:
                saved |= self._batches.get_nowait()
        except Empty:
            return saved

    def _collect(self, changes: Iterator[set[tuple[watchfiles.Change, str]]]) -> None:
        for batch in changes:
            self._put(batch)

    def _put(self, batch: set[tuple[watchfiles.Change, str]]) -> None:
        if batch:
            self._batches.put({Path(name) for _, name in batch})

    def __exit__(self, *error: object) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()
