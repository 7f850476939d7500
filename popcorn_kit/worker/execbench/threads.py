"""Counting a solution's threads, apart from those of the kit and of a compiled baseline."""

import threading
from collections.abc import Callable
from weakref import WeakSet


class OwnThreads:
    """Those that start in a call of the solution, and those that they start in turn."""

    def __init__(self, is_in_call: Callable[[], bool]) -> None:
        self._threads: WeakSet[threading.Thread] = WeakSet()
        self._called: set[object] = set()
        start = threading.Thread.start

        def noting_start(thread: threading.Thread) -> None:
            parent = threading.current_thread()
            if parent in self._threads or (parent is threading.main_thread() and is_in_call()):
                self._threads.add(thread)
            start(thread)

        setattr(threading.Thread, "start", noting_start)  # noqa: B010 (mypy refuses an assignment)

    def is_first_call(self, workload: object) -> bool:
        """Note a call on the workload. Only the first may leave more threads running."""
        is_first = workload not in self._called
        self._called.add(workload)
        return is_first

    def count(self) -> int:
        return sum(thread in self._threads for thread in threading.enumerate())
