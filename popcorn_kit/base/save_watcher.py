"""Detect saved files in a set of folders."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from queue import Empty, SimpleQueue

import watchfiles

# An editor saves in several steps. They count as one once nothing has happened for this long.
_QUIET_MS = 20


class SaveWatcher(AbstractContextManager["SaveWatcher"]):
    """Watches folders rather than files, because many editors save by replacing the file."""

    def __init__(self) -> None:
        self._batches: SimpleQueue[set[Path]] = SimpleQueue()
        self._folders: set[Path] = set()
        self._watcher: tuple[threading.Thread, threading.Event] | None = None

    def follow(self, folders: set[Path], anew: bool = False) -> None:
        """Watch these folders instead of the current ones, missing no save after this call.

        For a missing folder, its nearest existing parent is watched until it reappears.
        """
        present = {
            next(each for each in (path, *path.parents) if each.is_dir()) for path in folders
        }
        if present == self._folders and not anew:
            return
        stop = threading.Event()
        changes = watchfiles.watch(
            *present,
            watch_filter=_is_relevant,
            step=_QUIET_MS,
            debounce=200,
            stop_event=stop,
            rust_timeout=_QUIET_MS,
            yield_on_timeout=True,
            recursive=False,
        )
        try:
            self._put(next(changes))  # the generator starts watching on its first next()
        except FileNotFoundError:  # a folder was just removed
            self.follow(folders, anew=True)
            return
        self._stop()
        thread = threading.Thread(target=self._collect, args=[changes], daemon=True)
        self._folders, self._watcher = present, (thread, stop)
        thread.start()

    def take(self, wait: bool) -> set[Path]:
        """Return the paths saved since the last call.

        A wait is limited to a second, since a Ctrl-C just as it begins would not interrupt it.
        """
        saved: set[Path] = set()
        try:
            saved |= self._batches.get(block=wait, timeout=1)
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

    def _stop(self) -> None:
        if self._watcher:
            thread, stop = self._watcher
            stop.set()
            thread.join()

    def __exit__(self, *error: object) -> None:
        self._stop()


def _is_relevant(change: watchfiles.Change, name: str) -> bool:
    return change != watchfiles.Change.modified or not Path(name).is_dir()
