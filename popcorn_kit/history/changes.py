"""How one score differs from another, case by case, and whether noise can explain it."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from popcorn_kit.history.runs import Summary
from popcorn_kit.history.timings import CaseTime, Series, Timing
from popcorn_kit.model.host_time import on_one_host
from popcorn_kit.model.stats import RANKINGS, RUN_TO_RUN_NOISE

# Fewer repeats than this cannot show that a server is steadier than local runs are.
ENOUGH_REPEATS = 5
# Standard deviations. A case gets more than the score, since one of many will stray by chance.
_SCORE_DEVIATIONS, _CASE_DEVIATIONS = 2, 3


class Noise(NamedTuple):
    """How far two runs of one source may differ."""

    share: float  # of the smaller time
    # Which is largest: the runs' own standard errors, the scatter of repeated runs, or the
    # difference that is usual between local runs.
    basis: Literal["errors", "repeats", "usual"]
    repeats: int  # how many runs of the series repeated an earlier source


@dataclass(frozen=True)
class Ratio:
    """A time against an earlier one."""

    us: float
    before_us: float
    noise: Noise
    is_same_source: bool
    # The same two times without the host's delays. None unless one of the runs shows them.
    own: "Ratio | None" = None

    @property
    def value(self) -> float:
        return self.us / self.before_us

    @property
    def within_noise(self) -> bool:
        """Whether chance, or the host, can have made the difference."""
        share = (self.own or self).noise.share
        if self.is_same_source or max(self.value, 1 / self.value) - 1 <= share:
            return True
        return self.own is not None and not (
            self.own.is_slower if self.value > 1 else self.own.is_faster
        )

    @property
    def is_hosts(self) -> bool:
        """Whether the host has made much of the difference, or has hidden one."""
        own = self.own
        return own is not None and abs(math.log(self.value / own.value)) > RUN_TO_RUN_NOISE

    @property
    def is_faster(self) -> bool:
        return self.value < 1 and not self.within_noise

    @property
    def is_slower(self) -> bool:
        return self.value > 1 and not self.within_noise


@dataclass(frozen=True)
class Change:
    timing: Timing
    before: Timing
    score: Ratio
    cases: tuple[tuple[str, Ratio], ...]  # by spec; empty unless both runs have their times

    @property
    def slower(self) -> list[tuple[str, Ratio]]:
        """The cases that got slower beyond the noise, the worst first."""
        return sorted((c for c in self.cases if c[1].is_slower), key=lambda c: -c[1].value)

    @property
    def hidden_losses(self) -> list[tuple[str, Ratio]]:
        """The cases that got slower, if the score does not show it."""
        return [] if self.score.is_slower or len(self.cases) == 1 else self.slower


@dataclass(frozen=True)
class ServerStanding:
    """How a job's score stands among the earlier ones on the server."""

    change: Change | None = None  # against its file's best
    to_best: Change | None = None  # against the best of any file
    wrong: Summary | None = None  # the run whose job keeps this source from ranking there


class Scatter:
    """Sets runs of a series against each other: by their scores, and without the host's delays."""

    def __init__(self, series: Series, timings: Sequence[Timing]) -> None:
        self._of_scores = _Scatter(series, timings)
        firsts: dict[str, Timing] = {}
        repeats = [
            _on_one_host(each, firsts.setdefault(each.run.source_sha256, each), as_repeat=True)[0]
            for each in timings
            if each.series == series and each.kernel_us
        ]
        self._of_own_times = _Scatter(series, repeats)

    def change(self, timing: Timing, before: Timing) -> Change:
        """Set a score and its cases against another of the series."""
        score = self._of_scores.score(timing, before)
        specs = timing.series.basis.cases if timing.times and before.times else ()
        if specs and (timing.kernel_us or before.kernel_us):
            score = replace(score, own=self._of_own_times.score(*_on_one_host(timing, before)))
        cases = tuple((spec, self.ratio(timing, before, n)) for n, spec in enumerate(specs))
        return Change(timing, before, score, cases)

    def ratio(self, timing: Timing, before: Timing, case: int) -> Ratio:
        ratio = self._of_scores.case(timing, before, case)
        new, old = timing.times[case], before.times[case]
        if not (new.own or old.own):
            return ratio
        return replace(ratio, own=self._of_own_times.case(*_on_one_host(timing, before), case))


def _on_one_host(a: Timing, b: Timing, as_repeat: bool = False) -> tuple[Timing, Timing]:
    """Both runs without the differences that the host made.

    With `as_repeat`, times are scaled so that `b` has its kernel's, whichever run `a` is.
    """
    sides: tuple[list[CaseTime], list[CaseTime]] = [], []
    for pair in zip(a.times, b.times, strict=True):
        owns = [each.own_or_mean for each in pair]
        times = on_one_host(owns)
        scale = owns[1].kernel_us / times[1] if as_repeat else 1
        for side, us, own in zip(sides, times, owns, strict=True):
            side.append(CaseTime(us * scale, own.error_us))
    combine = RANKINGS[a.series.basis.ranking_by]
    a, b = (
        replace(each, score_us=combine([time.mean_us for time in side]), times=tuple(side))
        for each, side in zip((a, b), sides, strict=True)
    )
    return a, b


class _Scatter:
    """How much the runs of one source differ in a series, pooled over its sources."""

    def __init__(self, series: Series, timings: Sequence[Timing]) -> None:
        """`timings` may be of any series. On a server, both phases tell of the machines' noise."""
        self._is_local = series.server is None
        by_phase: dict[str | None, dict[str, list[Timing]]] = defaultdict(lambda: defaultdict(list))
        for each in timings:
            if each.series._replace(phase=series.phase) == series:
                by_phase[each.series.phase][each.run.source_sha256].append(each)
        phases = [list(sources.values()) for sources in by_phase.values()]
        self._score = _widest(phases, lambda each: each.score_us, _SCORE_DEVIATIONS)
        timed = [[[t for t in runs if t.times] for runs in sources] for sources in phases]
        count = len(series.basis.cases)
        deviations = _CASE_DEVIATIONS if count > 1 else _SCORE_DEVIATIONS
        cases = [_widest(timed, _mean_of(case), deviations) for case in range(count)]
        # A few repeats can agree on a case by luck, so none is taken as steadier than most.
        self._cases = [max(each, sorted(cases)[(count - 1) // 2]) for each in cases]

    def score(self, timing: Timing, before: Timing) -> Ratio:
        is_same = timing.run.source_sha256 == before.run.source_sha256
        noise = self._noise(self._score, timing.relative_error, before.relative_error)
        return Ratio(timing.score_us, before.score_us, noise, is_same)

    def case(self, timing: Timing, before: Timing, case: int) -> Ratio:
        new, old = timing.times[case], before.times[case]
        noise = self._noise(self._cases[case], *((t.error_us or 0) / t.mean_us for t in (new, old)))
        is_same = timing.run.source_sha256 == before.run.source_sha256
        return Ratio(new.mean_us, old.mean_us, noise, is_same)

    def _noise(self, repeated: Noise, *errors: float) -> Noise:
        candidates = [repeated, Noise(2 * math.hypot(*errors), "errors", repeated.repeats)]
        if self._is_local or repeated.repeats < ENOUGH_REPEATS:
            candidates.append(Noise(RUN_TO_RUN_NOISE, "usual", repeated.repeats))
        return max(candidates)


def server_change(run: int, timings: Sequence[Timing], of_its_file: bool = True) -> Change | None:
    """Set a run's score on the server against the best earlier one there.

    A ranked score is set against a ranked one. If there is none, the job's benchmark phase is
    set against the best benchmark.
    """
    known = [each for each in timings if each.run.id <= run]
    for timing in reversed([each for each in known if each.run.id == run]):
        earlier = [
            each
            for each in known
            if each.series == timing.series
            and (each.run.path == timing.run.path or not of_its_file)
            and each.run.id < run
            and not each.wrong
        ]
        if earlier:
            best = min(earlier, key=lambda each: each.score_us)
            return Scatter(timing.series, known).change(timing, best)
    return None


def server_standing(run: int, timings: Sequence[Timing]) -> ServerStanding:
    wrong = next((each.wrong for each in timings if each.run.id == run), None)
    return ServerStanding(server_change(run, timings), server_change(run, timings, False), wrong)


def _mean_of(case: int) -> Callable[[Timing], float]:
    return lambda timing: timing.times[case].mean_us


def _widest(
    phases: Sequence[Sequence[Sequence[Timing]]],
    time_of: Callable[[Timing], float],
    deviations: int,
) -> Noise:
    """The noise of the noisiest phase. Each phase has its sources, and each source its runs."""
    times = ([list(map(time_of, runs)) for runs in sources] for sources in phases)
    pooled = [_pooled(groups, deviations) for groups in times]
    repeats = max((each.repeats for each in pooled), default=0)
    return Noise(max((each.share for each in pooled), default=0), "repeats", repeats)


def _pooled(groups: Sequence[Sequence[float]], deviations: int) -> Noise:
    """That many standard deviations of the difference between two times of one group."""
    logs = [list(map(math.log, times)) for times in groups if len(times) > 1]
    repeats = sum(len(each) - 1 for each in logs)
    means = map(statistics.fmean, logs)
    squares = sum((log - mean) ** 2 for each, mean in zip(logs, means, strict=True) for log in each)
    deviation = math.sqrt(2 * squares / repeats) if repeats else 0
    return Noise(math.expm1(deviations * deviation), "repeats", repeats)
