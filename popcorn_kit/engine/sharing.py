"""Sharing a device with other runs: which requests need it alone, and waiting for it."""

import os
import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property

from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.host import Host
from popcorn_kit.model.progress import LongWait
from popcorn_kit.model.result import Environment

# A larger case keeps the GPU busy by itself, and its copies and temporaries may fill the card.
_SHARED_BYTES = 256 << 20
_TIMED = (p.Time, p.Timeline, p.Trace, p.CountedCall, p.RunPhase)
# Signs that a file may choose between kernels by timing them, which company would falsify.
_TIMES_ITSELF = re.compile(
    r"(?i)autotun|do_bench|elapsed_?time|perf_counter|\btime\.(?:time|monotonic)|\btimeit\b"
    r"|\bchrono\b|clock_gettime|gettimeofday|\.benchmark\b|torch\.compile|_inductor|import helion"
)
_NOTICEABLE_SECONDS = 1
_POLL_SECONDS = 0.2


class _Held(threading.local):
    """The devices that this thread holds for all of its workers."""

    def __init__(self) -> None:
        self.devices: set[tuple[str, str | None]] = set()


_HELD = _Held()


class Sharing:
    """One client's use of its device's queue."""

    def __init__(
        self, host: Host, environment: Environment, context: RunContext, name: str, source: str
    ) -> None:
        self._host, self._environment, self._context = host, environment, context
        self._name, self._source = name, source
        self._device = host.name, environment.uuid
        self._kept = ExitStack()
        # Whether it may hold the device to its end. Only for a client that stays in one thread.
        self.may_keep = False
        self.waited_seconds = 0.0
        self._wait_seconds, self._has_said = 0.0, False  # of the current wait
        self.crowding = p.Crowding()  # the worst since `forget_crowding`

    def in_turn(self, request: object, cases: Iterable[p.CaseInfo]) -> object:
        """The request as the worker must get it. `cases` are those whose sizes are known."""
        if self.crowding.is_hoarding and self.may_keep and self._device not in _HELD.devices:
            self._kept.enter_context(self.exclusive())
        self._wait_seconds, self._has_said = 0.0, False
        inner = p.innermost(request)
        if self._environment.device == "cuda":
            needs_turn = not isinstance(inner, p.Open | p.Inspect)
        else:  # on a CPU, only timings take turns
            is_ranked = isinstance(inner, p.RunPhase) and inner.mode == "leaderboard"
            needs_turn = is_ranked or isinstance(inner, p.Time)
        if not needs_turn:
            return request
        is_timed = isinstance(inner, _TIMED)
        access: p.Access = "alone" if is_timed or self._needs_it_alone(inner, cases) else "shared"
        doing = "timing" if is_timed else "importing" if isinstance(inner, p.Load) else "checking"
        access = "held" if self._device in _HELD.devices else access
        return p.InTurn(request, access, self._label(doing), may_step_aside=not is_timed)

    def _needs_it_alone(self, request: object, cases: Iterable[p.CaseInfo]) -> bool:
        if isinstance(request, p.Measure) or self._times_itself:
            return True
        if (spec := getattr(request, "spec", None)) is None:
            return False
        copies = request.calls if isinstance(request, p.KeepOutputs) else 1
        alike = _most_alike(spec, cases)
        return not (alike and all(each.moves_at_most(_SHARED_BYTES / copies) for each in alike))

    @cached_property
    def _times_itself(self) -> bool:
        return bool(_TIMES_ITSELF.search(self._source))

    def _label(self, doing: str) -> str:
        return f"{doing} {self._name} (pid {os.getpid()})"

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold the device across requests, for all the workers that this thread uses."""
        if self._device in _HELD.devices:
            yield
            return
        self._wait_seconds, self._has_said = 0.0, False
        with closing(self._host.join_queue(self._environment.uuid, self._label("running"))) as turn:
            ahead = turn.wait(0)
            while ahead:
                self._context.checkpoint()
                started = time.monotonic()
                ahead = turn.wait(_POLL_SECONDS)
                self.note_wait(p.Waiting(ahead, time.monotonic() - started))
            with self.lending():
                yield

    @contextmanager
    def lending(self) -> Iterator[None]:
        """Let this thread's workers go without turns, since one that they work for has a turn."""
        added = {self._device} - _HELD.devices
        _HELD.devices |= added
        try:
            yield
        finally:
            _HELD.devices -= added

    def keep_after_others(self) -> None:
        """Go to the end of the queue, and then hold the device until `release`."""
        self.release()
        self._kept.enter_context(self.exclusive())

    def release(self) -> None:
        self._kept.close()

    def note_wait(self, waiting: p.Waiting) -> None:
        self.waited_seconds += waiting.seconds
        self._wait_seconds += waiting.seconds
        if not waiting.ahead or self._wait_seconds < _NOTICEABLE_SECONDS:
            return
        first, *others = waiting.ahead
        message = f"waiting for another run to finish with the {self._environment.name}: {first}"
        message += f", then {len(others)} more" if others else ""
        self._context.progress(message if self._has_said else LongWait(message))
        self._has_said = True

    def forget_crowding(self) -> None:
        self.crowding = p.Crowding(is_hoarding=self.crowding.is_hoarding)

    def note_crowding(self, new: p.Crowding) -> None:
        old = self.crowding
        self.crowding = p.Crowding(
            old.has_company or new.has_company,
            max(old.others_bytes, new.others_bytes),
            old.has_run_out or new.has_run_out,
            new.is_hoarding,
        )


def _most_alike(spec: Spec, cases: Iterable[p.CaseInfo]) -> list[p.CaseInfo]:
    """The cases that share the most values with `spec`. An audit's inputs are never sized."""
    scored = [
        (sum(case.spec.get(name) == value for name, value in spec.items() if name != "seed"), case)
        for case in cases
    ]
    best = max((score for score, _ in scored), default=0)
    return [case for score, case in scored if score == best]
