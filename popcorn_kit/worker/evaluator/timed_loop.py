"""Following an evaluator's timed loop from outside: its samples, their end, and the host's part."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from math import inf
from statistics import fmean
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch

from popcorn_kit.model.host_time import HostLog
from popcorn_kit.model.stats import standard_error
from popcorn_kit.worker import device
from popcorn_kit.worker.host_watch import HostWatch

MIN_SAMPLES = 3
# A board may check samples for two minutes a case. Here no more are started after this long.
_CASE_SECONDS = 2
_STEADY_SECONDS = 0.25  # nor after this long, once their mean is steady
# Statistics that meet no board's rule for stopping.
_GO_ON = SimpleNamespace(runs=0, mean=1, std=inf, err=inf, best=1, worst=1)


class UnwatchableError(BaseException):
    """The loop does not make one sample from each pair of events, so it must run unwatched."""


class _Enough(BaseException):
    """Ends a benchmark function's loop. It is not an Exception, as evaluators catch those."""


@dataclass
class Taken:
    stats: Any = None  # what the evaluator makes of the samples, or its reason to reject a result
    durations_ns: Sequence[float] = ()
    host: HostLog | None = None


def times_by_events(function: Callable[..., Any]) -> bool:
    """Whether a benchmark function reads events itself. Others time graphs, or use a wall clock."""
    return "elapsed_time" in getattr(getattr(function, "__code__", None), "co_names", ())


def follow(
    module: ModuleType,
    benchmark: Callable[[], Any],
    most: int,
    watch: HostWatch | None,
    steady_error: float,
    is_short_graph: bool = False,
) -> Taken:
    """Run the benchmark, and keep the samples that it hands to calculate_stats.

    With `watch`, the evaluator's statistics see only the first `most` samples that count. They
    never see a short graph's first replay: it takes 2 µs more a call, unlike a long graph's.
    """
    calculate_stats: Any = vars(module).get("calculate_stats")
    started, taken, seen = device.seconds(), Taken(), list[float]()

    def keeping(durations: Sequence[float], *rest: Any, **options: Any) -> Any:
        if watch:
            if not watch.matches(durations):
                raise UnwatchableError
            seen[:] = durations
            if len(durations := watch.counted(durations)[:most]) < MIN_SAMPLES:
                return _GO_ON
        elif is_short_graph and len(durations) > MIN_SAMPLES:
            durations = durations[1:]
        taken.durations_ns = list(durations)
        taken.stats = calculate_stats(durations, *rest, **options)
        is_full = watch is not None and len(durations) == most
        if is_full or _is_enough(durations, device.seconds() - started, steady_error):
            raise _Enough
        return taken.stats

    with ExitStack() as stack:
        stack.enter_context(patch.object(module, "calculate_stats", keeping, create=True))
        if watch:
            watched = _copy_of(torch, cuda=_copy_of(torch.cuda, Event=watch.event))
            stack.enter_context(patch.object(module, "torch", watched, create=True))
        with suppress(_Enough):
            taken.stats = benchmark()
    if watch and hasattr(taken.stats, "mean"):
        if taken.stats is _GO_ON or not taken.durations_ns:
            raise UnwatchableError
        taken.host = watch.log([each / 1e3 for each in seen], most)
    return taken


def _is_enough(durations: Sequence[float], seconds: float, steady_error: float) -> bool:
    if len(durations) < MIN_SAMPLES:
        return False
    if seconds > _CASE_SECONDS:
        return True
    is_due = seconds > _STEADY_SECONDS
    return is_due and standard_error(durations) < steady_error * fmean(durations)


def _copy_of(module: ModuleType, **changes: object) -> ModuleType:
    """A module with other attributes, so that only the evaluator sees them."""
    copy = ModuleType(module.__name__)
    vars(copy).update(vars(module), **changes)
    return copy
