"""File locks, which the system releases when their holder dies."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout


@contextmanager
def hold_lock(
    path: Path, on_wait: Callable[[], None], checkpoint: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Hold the lock. While it is busy, call `on_wait` once and `checkpoint` at every retry."""
    if not (lock := try_acquire(path, 0)):
        on_wait()
    while not (lock := lock or try_acquire(path, 0.05)):
        checkpoint()
    try:
        yield
    finally:
        lock.release()


def try_acquire(path: Path, timeout: float) -> BaseFileLock | None:
    """The acquired lock, or None if it is still busy after `timeout` seconds."""
    lock = FileLock(path, mode=0o666, thread_local=False)
    try:
        lock.acquire(timeout=timeout)
    except Timeout:
        return None
    return lock


def device_lock_path(uuid: str | None) -> Path:
    """A device's lock file. It is outside any home folder, so that all users share it."""
    return Path(tempfile.gettempdir(), f"popcorn-kit-{uuid or 'cpu'}.lock")
