"""Estimating a speedup and its confidence interval from two sets of samples.

A process has a bias of its own, which more samples in it do not remove. So each pair of processes
gives one ratio, and the interval comes from how those ratios differ.
"""

import math
import statistics
from collections.abc import Sequence

from popcorn_kit.model.comparison import Speedup

CONFIDENCE, POWER = 0.99, 0.9


def estimate(a_times: Sequence[float], b_times: Sequence[float]) -> Speedup:
    """The speedup of B over A, from one time of each for every round."""
    logs = [math.log(a / b) for a, b in zip(a_times, b_times, strict=True)]
    centre, error = statistics.fmean(logs), statistics.stdev(logs) / math.sqrt(len(logs))
    margin = t_quantile((1 + CONFIDENCE) / 2, len(logs) - 1) * error
    detectable = margin + t_quantile(POWER, len(logs) - 1) * error
    interval = math.exp(centre - margin), math.exp(centre + margin)
    return Speedup(math.exp(centre), interval, math.expm1(detectable))


def t_quantile(probability: float, dof: int) -> float:
    """The quantile of Student's t distribution, by bisection, for a probability above 0.5."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        is_too_low = _central_mass(angle, dof) < 2 * probability - 1
        low, high = (angle, high) if is_too_low else (low, angle)
    return math.sqrt(dof) * math.tan(low)


def _central_mass(angle: float, dof: int) -> float:
    """P(|t| < √dof · tan(angle)), which is a finite series for whole degrees of freedom."""
    is_odd = dof % 2
    total, term = 0.0, math.cos(angle) if is_odd else 1.0
    for step in range(1 + is_odd, dof, 2):
        total += term
        term *= math.cos(angle) ** 2 * step / (step + 1)
    return (angle + math.sin(angle) * total) * 2 / math.pi if is_odd else math.sin(angle) * total
