"""Estimate how much each knob affects the speed."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass

from popcorn_kit.model.tuning import Knob, Tuning, Value

_MIN_TRIALS = 6


@dataclass(frozen=True)
class Influence:
    knob: Knob
    share: float | None  # of the log speedups' variance that it explains; None with few trials
    best: Value  # in the search's answer
    worst: Value
    cost: float  # the best variant's speedup over the fastest variant that has the worst value


def influences(tuning: Tuning) -> list[Influence]:
    """Return the knobs' influences, the strongest first, omitting knobs with one timed value."""
    found = []
    ranked, answer = tuning.ranked, tuning.answer or {}
    for knob in tuning.knobs:
        groups: dict[Value, list[float]] = defaultdict(list)
        for trial, speedup in ranked:
            groups[trial.knobs[knob.name]].append(math.log(speedup))
        if len(groups) > 1:
            best = answer.get(knob.name, "untuned")
            fastest, worst = next(iter(groups)), [v for v in groups if v != best][-1]
            cost = math.exp(groups[fastest][0] - groups[worst][0])
            found.append(Influence(knob, _variance_explained(knob, groups), best, worst, cost))
    return sorted(found, key=lambda each: (-(each.share or 0), -each.cost))


def _variance_explained(knob: Knob, groups: dict[Value, list[float]]) -> float | None:
    """Return the share of the variance that the knob explains, or None with too few trials.

    Neighbouring values are pooled: with one trial for each value, any knob would explain it all.
    """
    values = [value for group in groups.values() for value in group]
    if len(values) < _MIN_TRIALS:
        return None
    min_bin_size = 1 if knob.is_algorithm else min(math.sqrt(len(values)), len(values) / 4)
    bins: list[list[float]] = [[]]
    for key in sorted(groups, key=knob.values.index):
        if len(bins[-1]) >= min_bin_size:
            bins.append([])
        bins[-1] += groups[key]
    total = statistics.pvariance(values) * len(values)
    within = sum(statistics.pvariance(each) * len(each) for each in bins)
    return max(0, 1 - within / total) if total else 0
