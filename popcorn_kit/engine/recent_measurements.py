"""Slow measurements of a problem's own code, kept on disk so that the next edit need not wait.

Kept are a case's size, the reference's time, that the reference passes its own checker, and the
fingerprints of kept inputs and results. Of a submission only hints are kept, which prove nothing.
"""

import math
import time
from typing import Any

from popcorn_kit.base.hashing import hash_of
from popcorn_kit.base.object_store import build_store
from popcorn_kit.model.protocol import KEPT_SECONDS, decode, encode
from popcorn_kit.model.result import Environment
from popcorn_kit.options import Options
from popcorn_kit.source.problem import Problem

SLOW_SECONDS = 0.05  # anything quicker is measured every time
# A busy spell can slow a measurement several times over. So a time is reused only once a second
# one agrees with it, and then for a multiple of the span over which it has held.
_AGREEMENT, _TRUSTED_SPANS, _MIN_TRUSTED_SECONDS = 0.1, 4, 600


def agree(time_us: float, earlier_us: float) -> bool:
    return abs(time_us / earlier_us - 1) <= _AGREEMENT


class RecentMeasurements:
    """The measurements of one revision of a problem on one device, keyed by request."""

    def __init__(
        self, problem: Problem, environment: Environment, options: Options, libraries: str = ""
    ) -> None:
        code = hash_of(sorted((name, path.read_bytes()) for name, path in problem.files.items()))
        self._scope = problem.name, problem.revision, code, environment, libraries, options.on
        self._is_cold = options.build == "exact"

    def get(self, request: object) -> Any:
        """The record that was kept for this request, or None."""
        if self._is_cold or not (entry := build_store().get(hash_of(self._scope, request))):
            return None
        measured_at, content = entry
        return decode(content) if 0 <= time.time() - measured_at < KEPT_SECONDS else None

    def keep(self, request: object, record: object, seconds: float = math.inf) -> None:
        """Keep a record, if the request took long enough for that to be worth it."""
        if seconds >= SLOW_SECONDS:
            build_store().put(hash_of(self._scope, request), time.time(), encode(record))

    def confirmed_time(self, request: object) -> tuple[float, float] | None:
        """The request's time in µs and its age in seconds, if it may be reused."""
        if not (kept := self.get((request, "time"))):
            return None
        time_us, first_at, last_at = kept
        age, span = time.time() - last_at, last_at - first_at
        is_trusted = span > 0 and age < max(_TRUSTED_SPANS * span, _MIN_TRUSTED_SECONDS)
        return (time_us, age) if is_trusted else None

    def keep_time(
        self, request: object, time_us: float, seconds: float, sized_us: float | None = None
    ) -> None:
        """Keep a time that took `seconds` to measure. However quick, it replaces an older one.

        `sized_us` is the same call's time when the case was sized, which can confirm a first time.
        """
        key, now = (request, "time"), time.time()
        kept = self.get(key)
        if not kept and sized_us and seconds >= SLOW_SECONDS:
            kept = sized_us, now - seconds
        agrees = kept and seconds >= SLOW_SECONDS and agree(time_us, kept[0])
        self.keep(key, (time_us, kept[1] if agrees else now, now), math.inf if kept else seconds)
