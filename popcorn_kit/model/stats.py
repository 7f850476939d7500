"""The server's statistics and stop rule, and the robust figures shown beside them."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

RANKINGS: dict[str, Callable[[Sequence[float]], float]] = {
    "last": lambda means: means[-1],
    "mean": statistics.fmean,
    "geom": statistics.geometric_mean,
}
# The scores of two checks of the same file differ by about this fraction.
RUN_TO_RUN_NOISE = 0.03


@dataclass(frozen=True)
class StopRule:
    max_samples: int
    max_summed_s: float
    max_wall_s: float = 120

    def is_met(self, samples_us: Sequence[float], wall_s: float) -> bool:
        if len(samples_us) < 3:
            return False
        return (
            len(samples_us) >= self.max_samples
            or standard_error(samples_us) < 0.001 * statistics.fmean(samples_us)
            or sum(samples_us) > self.max_summed_s * 1e6
            or wall_s > self.max_wall_s
        )


SEED_STEP = 13  # from one ranked sample to the next
RANKED = StopRule(100, 30)
WARM_UP = StopRule(100, 0.01)
BASELINE = StopRule(30, 0.1)
# A time on a CPU is not the score, so it gets a second, not two minutes.
BRIEF = StopRule(30, 1, max_wall_s=1)


def steady_error(cases: int = 1) -> float:
    """The relative standard error that is enough for one of the cases of a geometric mean.

    Their errors average out, so the mean's is still 0.5 %. Two runs differ by far more.
    """
    return 0.005 * min(math.sqrt(cases), 3)


def held_samples(count: int | None) -> int:
    """The most samples that are held beside `count` of the board's, or beside a ranked run."""
    return 12 if count is None else 1 + count // 4


def inputs_used(count: int) -> int:
    """The most inputs, each with a seed of its own, that a request for `count` samples takes."""
    return max(count, 3) + held_samples(count)


def interquartile_mean(samples: Sequence[float]) -> float:
    """The mean of the middle half: as robust as the median, but finer than the timer's ticks."""
    quarter = len(samples) // 4
    return statistics.fmean(sorted(samples)[quarter : len(samples) - quarter])


def standard_error(samples: Sequence[float]) -> float:
    mean = statistics.fmean(samples)
    variance = sum((sample - mean) ** 2 for sample in samples) / (len(samples) - 1)
    return math.sqrt(variance / len(samples))


def spread(samples: Sequence[float]) -> tuple[float, float]:
    """The 10th and 90th percentiles."""
    deciles = statistics.quantiles(samples, n=10, method="inclusive")
    return deciles[0], deciles[-1]


def logged_us(nanoseconds: str) -> float | None:
    """An evaluator's logged nanoseconds in µs, or None if the text is not a plausible time."""
    try:
        value = float(nanoseconds)
    except ValueError:
        return None
    return value / 1e3 if 0 <= value < 1e18 else None
