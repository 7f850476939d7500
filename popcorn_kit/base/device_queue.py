"""The queue for a device, which all runs of the kit on a machine share.

Each place in it is a numbered file that its owner keeps locked, so the system frees the place of a
run that dies. Turns come in order of arrival, and neighbours that can share the device go together.
"""

import _thread
import fcntl
import os
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from popcorn_kit.errors import KitError

_PLACE = re.compile(r"(\d{1,18})-(alone|shared)")
_LABEL_BYTES = 200
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # any user can put any file there


@dataclass(frozen=True, order=True)
class Place:
    number: int
    is_alone: bool

    @property
    def name(self) -> str:
        return f"{self.number}-{'alone' if self.is_alone else 'shared'}"


def queue_folder(uuid: str | None) -> Path:
    """It is outside any home folder, so that all users share it."""
    return Path(tempfile.gettempdir(), f"popcorn-kit-{uuid or 'cpu'}.queue")


class Ticket:
    """A place at the end of a queue. `label` tells those behind it what they are waiting for."""

    def __init__(self, folder: Path, is_alone: bool, label: str) -> None:
        with _explaining_errors(folder), ExitStack() as stack:
            queue = self._queue = stack.enter_context(closing(_Queue(folder)))
            with queue.gate():
                places = queue.places()
                self._place = Place(places[-1].number + 1 if places else 0, is_alone)
                self._file = queue.occupy(self._place, label)
            stack.pop_all()
        self._ahead = [each for each in places if is_alone or each.is_alone]
        self._watchers: dict[Place, threading.Event] = {}

    def wait(self, seconds: float) -> tuple[str, ...]:
        """Wait up to that long. Return the labels of those still in the way, in their order."""
        deadline = time.monotonic() + seconds
        # While this place is occupied, no newcomer gets a lower number.
        while self._ahead:
            last, left = self._ahead[-1], deadline - time.monotonic()
            if self._queue.label(last) is None:
                self._ahead.pop()
            elif left > 0:
                if last not in self._watchers:
                    self._watchers[last] = self._queue.watcher(last)
                self._watchers[last].wait(left)
            elif labels := [x for x in map(self._queue.label, self._ahead) if x is not None]:
                return tuple(labels)
        return ()

    def close(self) -> None:
        with closing(self._queue) as queue, queue.gate():
            queue.remove(self._place)
            fcntl.flock(self._file, fcntl.LOCK_UN)  # a forked child may have the file open too
            os.close(self._file)


def occupants(folder: Path) -> list[str]:
    """The labels of the runs that are using a device or waiting for it, in their order."""
    with _explaining_errors(folder), closing(_Queue(folder)) as queue, queue.gate():
        return [each for each in map(queue.label, queue.places()) if each is not None]


def all_occupants() -> dict[str, list[str]]:
    """The same for each device in use on this machine, by its UUID or `cpu`."""
    folders = sorted(Path(tempfile.gettempdir()).glob(queue_folder("*").name))
    found = {each.stem.removeprefix("popcorn-kit-"): occupants(each) for each in folders}
    return {device: labels for device, labels in found.items() if labels}


class _Queue:
    def __init__(self, folder: Path) -> None:
        self._folder = _open_folder(folder)

    def close(self) -> None:
        os.close(self._folder)

    def occupy(self, place: Place, label: str) -> int:
        file = os.open(place.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=self._folder)
        os.fchmod(file, 0o644)
        fcntl.flock(file, fcntl.LOCK_EX)
        with suppress(OSError):  # a full disk costs only the label
            os.write(file, label.encode(errors="replace")[:_LABEL_BYTES])
        return file

    def watcher(self, place: Place) -> threading.Event:
        """An event for when the place is left. Polling would take time from a timing."""
        folder, has_left = os.dup(self._folder), threading.Event()  # it may outlast this object

        def watch() -> None:
            with suppress(OSError), ExitStack() as stack:
                stack.callback(has_left.set)
                stack.callback(os.close, folder)
                stack.callback(os.close, file := os.open(place.name, _READ, dir_fd=folder))
                fcntl.flock(file, fcntl.LOCK_SH)

        _thread.start_new_thread(watch, ())  # a Thread would count as one of the submission's
        return has_left

    def remove(self, place: Place) -> None:
        with suppress(FileNotFoundError):
            os.unlink(place.name, dir_fd=self._folder)

    @contextmanager
    def gate(self) -> Iterator[None]:
        """Keep others from joining or leaving."""
        fcntl.flock(self._folder, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._folder, fcntl.LOCK_UN)

    def places(self) -> list[Place]:
        """The occupied places, in order. The files of runs that have died are removed."""
        places = []
        for match in filter(None, map(_PLACE.fullmatch, os.listdir(self._folder))):  # noqa: PTH208
            if self.label(place := Place(int(match[1]), match[2] == "alone")) is None:
                self.remove(place)
            else:
                places.append(place)
        return sorted(places)

    def label(self, place: Place) -> str | None:
        """The label of the run in that place, or None if it has left."""
        try:
            file = os.open(place.name, _READ, dir_fd=self._folder)
        except (FileNotFoundError, PermissionError):  # the latter died as it joined
            return None
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return os.read(file, _LABEL_BYTES).decode(errors="replace")
        finally:
            os.close(file)
        return None


@contextmanager
def _explaining_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise KitError(
            f"Cannot use {folder}, where runs queue for the device: {error.strerror}. "
            "Remove it, or set TMPDIR to the same other folder for all runs."
        ) from None


def _open_folder(folder: Path) -> int:
    with suppress(FileExistsError):
        folder.mkdir()
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    if (status := os.fstat(descriptor)).st_uid == os.getuid() and ~status.st_mode & 0o777:
        os.fchmod(descriptor, 0o777)
    return descriptor
