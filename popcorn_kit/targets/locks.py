"""Locks that the system releases when their holder dies."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def held(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    lock = FileLock(path, mode=0o666)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        on_wait()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def device_lock_path(uuid: str | None) -> Path:
    """Not in a home folder, so that all users of a GPU share the lock."""
    return Path(tempfile.gettempdir(), f"popcorn-kit-{uuid or 'cpu'}.lock")
