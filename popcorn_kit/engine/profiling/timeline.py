"""Reduce several traced calls to one typical call."""

import statistics
from collections.abc import Iterator, Sequence

from popcorn_kit.model.profile import Stage
from popcorn_kit.model.result import Span


def typical_call(calls: Sequence[Sequence[Span]]) -> tuple[Stage, ...]:
    """Return the median gaps and durations of the calls with the most common launch sequence."""
    if not calls:
        return ()
    sequences = [tuple(span.name for span in call) for call in calls]
    usual = statistics.mode(sequences)
    alike = [_stages(call) for call, names in zip(calls, sequences, strict=True) if names == usual]
    return tuple(
        Stage(
            same[0].name,
            statistics.median(each.gap_us for each in same),
            statistics.median(each.duration_us for each in same),
        )
        for same in zip(*alike, strict=True)
    )


def _stages(call: Sequence[Span]) -> Iterator[Stage]:
    busy_until = 0.0
    for span in call:
        yield Stage(span.name, max(0, span.start_us - busy_until), span.duration_us)
        busy_until = max(busy_until, span.start_us + span.duration_us)
