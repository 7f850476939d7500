"""Slow measurements of a problem's own code, kept on disk so that the next edit need not wait.

Kept are a case's size, the reference's time, and that the reference passes its own checker.
Nothing about a submission is kept.
"""

import math
import time
from typing import Any

from popcorn_kit.base.hashing import hash_of
from popcorn_kit.base.object_store import build_store
from popcorn_kit.model.protocol import decode, encode
from popcorn_kit.model.result import Environment
from popcorn_kit.options import Options
from popcorn_kit.source.problem import Problem

SLOW_SECONDS = 0.25  # anything quicker is measured every time
KEPT_SECONDS = 24 * 3600  # so that a time taken on a busy machine expires


class RecentMeasurements:
    """The measurements of one revision of a problem on one device, keyed by request."""

    def __init__(self, problem: Problem, environment: Environment, options: Options) -> None:
        self._scope = problem.name, problem.revision, environment, options.on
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
