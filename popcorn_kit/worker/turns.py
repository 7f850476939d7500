"""Taking turns on the device with other runs of the kit, one request at a time.

The worker takes them, and not the parent, so that it can give up its turn while it compiles.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property, wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from popcorn_kit.base.device_queue import Ticket, occupants, queue_folder
from popcorn_kit.model import protocol as p
from popcorn_kit.worker import device

P = ParamSpec("P")
T = TypeVar("T")

# The share of the GPU's memory that a run may hold while others have their turns.
_IDLE_SHARE = 1 / 8
_REPORT_SECONDS = 0.2  # each report also restarts the parent's timeout
_BACKGROUND_SECONDS = 2  # this wait is not reported, so it counts against that timeout


class Turns:
    def __init__(self) -> None:
        self.notify: Callable[[object], None] = lambda event: None
        self.reset()

    def reset(self) -> None:
        """Forget the turn. A forked child must leave its parent's alone."""
        self._turn: p.InTurn | None = None
        self._ticket: Ticket | None = None
        self._aside = 0  # how many builds of this turn are under way
        self._in_background = 0  # how many other places in the queue are this worker's
        self._lock = threading.RLock()

    @contextmanager
    def taking(self, turn: p.InTurn) -> Iterator[None]:
        with self._lock:
            self._turn = turn
            self._join(turn)
        failed_allocations = device.failed_allocations()
        try:
            self._report_crowding()
            yield
        finally:
            with self._lock:
                self._end(device.failed_allocations() > failed_allocations)

    @contextmanager
    def stepping_aside(self) -> Iterator[None]:
        """Let others have the device during work that does not need it, such as a build."""
        with self._lock:
            if left := self._can_step_aside() and self._turn:
                self._aside += 1
                self._leave()
        try:
            yield
        finally:
            with self._lock:
                if left and left is self._turn:  # a thread's build may outlast the import
                    self._aside -= 1
                    if not self._aside:
                        self._join(left)

    def aside(self, function: Callable[P, T]) -> Callable[P, T]:
        """The function, made to step aside."""

        @wraps(function)
        def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
            with self.stepping_aside():
                return function(*args, **kwargs)

        return wrapped

    @property
    def is_aside(self) -> bool:
        return self._aside > 0

    @contextmanager
    def in_background(self, label: str) -> Iterator[None]:
        """A shared turn for optional work. Raise TimeoutError if the device stays busy."""
        self._in_background += 1
        try:
            with closing(Ticket(self._folder, False, label)) as ticket:
                if ticket.wait(_BACKGROUND_SECONDS):
                    raise TimeoutError
                yield
        finally:
            self._in_background -= 1

    @cached_property
    def _folder(self) -> Path:
        return queue_folder(device.environment().uuid)

    def _holds_much(self) -> bool:
        return device.reserved_bytes() > _IDLE_SHARE * device.environment().memory_bytes

    def _has_company(self) -> bool:
        return len(occupants(self._folder)) > 1 + self._in_background

    def _join(self, turn: p.InTurn) -> None:
        if turn.access == "held":
            return
        is_alone = turn.access == "alone" or self._holds_much()
        self._ticket = ticket = Ticket(self._folder, is_alone, turn.label)
        if (ahead := ticket.wait(0)) and self._holds_much():
            device.release_memory()
        while ahead:
            started = time.monotonic()
            ahead = ticket.wait(_REPORT_SECONDS)
            self.notify(p.Waiting(ahead, time.monotonic() - started))

    def _leave(self) -> None:
        if ticket := self._ticket:
            self._ticket = None
            ticket.close()

    def _can_step_aside(self) -> bool:
        """Not in a timing, not with much memory, and not if other threads may use the GPU."""
        if self._turn is None or self._turn.access == "held" or not self._turn.may_step_aside:
            return False
        is_main = threading.current_thread() is threading.main_thread()
        if not (is_main or isinstance(p.innermost(self._turn), p.Load)):
            return False
        return not self._holds_much() and device.finish_queued_work()

    def _end(self, has_run_out: bool) -> None:
        try:
            is_hoarding = False
            if self._ticket and self._holds_much() and self._has_company():
                device.release_memory()
                is_hoarding = self._holds_much()
            self._report_crowding(has_run_out, is_hoarding)
        finally:
            self._turn, self._aside = None, 0
            self._leave()

    def _report_crowding(self, has_run_out: bool = False, is_hoarding: bool = False) -> None:
        has_company, others_bytes = self._has_company(), device.others_bytes()
        is_tight = others_bytes > p.OVERHEAD_SHARE * device.environment().memory_bytes
        if has_company or is_tight:
            self.notify(p.Crowding(has_company, others_bytes, has_run_out, is_hoarding))


TURNS = Turns()
os.register_at_fork(after_in_child=TURNS.reset)
