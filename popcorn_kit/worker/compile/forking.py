"""Building ahead in a fork of the worker, which can only fill caches."""

import _thread
import os
import warnings
from collections.abc import Callable
from contextlib import suppress

from popcorn_kit.base.linux import IS_LINUX, open_files

_NICENESS = 5  # so that a thread which is timing keeps its core


def in_fork(work: Callable[[], None]) -> None:
    """Start `work` in a child that is cut off from the parent, the output and the GPU.

    Whatever it does to Python's state, and however it ends, the worker is not affected.
    """
    if not IS_LINUX:
        return
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = os.fork()
    except OSError:  # the worker then builds by itself
        return
    if pid:
        _thread.start_new_thread(_reap, (pid,))  # a Thread would count as one of the submission's
        return
    try:
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in open_files():
            os.dup2(nowhere, descriptor)
        os.nice(_NICENESS)
        work()
    finally:
        os._exit(0)


def _reap(pid: int) -> None:
    with suppress(ChildProcessError):  # the submission may have waited for any child
        os.waitpid(pid, 0)
