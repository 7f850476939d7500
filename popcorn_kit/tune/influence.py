"""Which knobs matter."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass

from popcorn_kit.tunings import Knob, Tuning, Value


@dataclass(frozen=True)
class Influence:
    knob: Knob
    share: float  # of the variance of the log speedups that it explains alone
    best: Value
    worst: Value
    cost: float  # the best variant's speedup over that of the best one with the worst value


def influences(tuning: Tuning) -> list[Influence]:
    """The strongest first. A knob of which only one value was timed is left out."""
    found, ranked = [], tuning.ranked
    for knob in tuning.knobs:
        groups: dict[Value, list[float]] = defaultdict(list)
        for trial, speedup in ranked:
            groups[trial.knobs[knob.name]].append(math.log(speedup))
        if len(groups) > 1:
            best, *_, worst = groups
            cost = math.exp(groups[best][0] - groups[worst][0])
            found.append(Influence(knob, _explained(list(groups.values())), best, worst, cost))
    return sorted(found, key=lambda each: -each.share)


def _explained(groups: list[list[float]]) -> float:
    """Adjusted, since a knob with many values explains some variance by chance alone."""
    values = [value for group in groups for value in group]
    freedom, total = len(values) - len(groups), statistics.variance(values)
    if not total:
        return 0
    within = sum(statistics.pvariance(group) * len(group) for group in groups)
    return max(0, 1 - within / max(freedom, 1) / total)
