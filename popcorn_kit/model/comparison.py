"""The result of comparing two submissions."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from popcorn_kit.model.cases import Spec
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.lines import CountedCall
from popcorn_kit.model.result import Result

Rounds: TypeAlias = tuple[tuple[float, ...], ...]  # the samples in µs, by process


@dataclass(frozen=True)
class Speedup:
    """A's time over B's, so above 1 means that B is faster."""

    value: float
    interval: tuple[float, float]
    detectable: float  # the smallest relative change that the run would detect with 90 % power

    @property
    def verdict(self) -> Literal["faster", "slower", "no-difference"]:
        low, high = self.interval
        return "faster" if low > 1 else "slower" if high < 1 else "no-difference"


@dataclass(frozen=True)
class ComparedCase:
    spec: Spec
    scored: bool
    a_us: Rounds
    b_us: Rounds
    speedup: Speedup
    # A's and B's typical times without any wait for the host, if the clock shows those.
    kernel_us: tuple[float, float] | None = None


@dataclass(frozen=True)
class CountedCase:
    """The emulator's counts of one case. A side is None if it has none."""

    spec: Spec
    scored: bool
    a: CountedCall | None
    b: CountedCall | None


@dataclass(frozen=True)
class Comparison:
    results: tuple[Result, Result]  # of checking A and B
    speedup: Speedup | None = None  # None if either failed, or could not be timed here
    cases: tuple[ComparedCase, ...] = ()
    findings: tuple[Finding, ...] = ()  # about the measurement
    counts: tuple[CountedCase, ...] | None = None  # without a GPU, in place of `cases`
