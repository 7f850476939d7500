"""The times of a file's versions, each set against the version before it and the best."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from popcorn_kit.history import Run
from popcorn_kit.history.changes import Change
from popcorn_kit.history.report.scores import Scores
from popcorn_kit.history.report.standings import is_cpu
from popcorn_kit.history.report.versions import Version
from popcorn_kit.history.timings import CaseTime, Series, Timing
from popcorn_kit.model.cases import format_spec
from popcorn_kit.model.findings import PASS_OR_PARTIAL
from popcorn_kit.model.result import Benchmark, Result
from popcorn_kit.model.score_basis import ScoreBasis


class Scale(NamedTuple):
    """What times must share to be compared."""

    series: Series
    is_score: bool = True  # if not, the times are of another case than the scored ones


class Against(NamedTuple):
    other: Version
    change: Change


@dataclass(frozen=True)
class VersionTime:
    timing: Timing  # the version's best on this scale
    to_before: Against | None
    to_best: Against | None  # None for the best itself


def largest_timed(result: Result) -> Benchmark | None:
    """The case that stands in for the score, if a passing run could not time the scored ones."""
    if result.verdict not in PASS_OR_PARTIAL:
        return None
    return max(result.benchmarks, key=lambda each: each.bytes_moved, default=None)


class Times:
    """The best time of each of one file's versions, on each scale."""

    def __init__(self, versions: Sequence[Version], scores: Scores, checks: Sequence[Run]) -> None:
        """`checks` may give a version that has no local score the time of another case."""
        self._scores = scores
        self._by_scale: dict[Scale, dict[Version, Timing]] = {}
        unscored = {run.summary.source_sha256: _unscored(run) for run in checks}
        for version in versions:
            timings = [each for run in version.runs for each in scores.of(run)]
            for each in sorted(timings, key=lambda each: each.score_us):
                self._by_scale.setdefault(Scale(each.series), {}).setdefault(version, each)
            stand_in = unscored.get(version.runs[0].source_sha256)
            if stand_in and all(each.job for each in timings):
                self._by_scale.setdefault(Scale(stand_in.series, False), {})[version] = stand_in
        self.scales = self._main_first()
        self.best = {
            scale: min(timed, key=lambda version: timed[version].score_us)
            for scale, timed in self._by_scale.items()
        }

    def of(self, version: Version, before: Version | None) -> dict[Scale, VersionTime]:
        """Its times, the main one first. `before` is where the search for an earlier one begins."""
        own = (scale for scale in self.scales if version in self._by_scale[scale])
        return {scale: self._time(scale, version, before) for scale in own}

    def is_best(self, version: Version) -> bool:
        """Whether it is the fastest of several on the main scale."""
        main = next(iter(self.scales), None)
        return main is not None and len(self._by_scale[main]) > 1 and self.best[main] is version

    def _time(self, scale: Scale, version: Version, before: Version | None) -> VersionTime:
        timed = self._by_scale[scale]
        while before and before not in timed:
            before = before.before

        def against(other: Version | None) -> Against | None:
            if other is None or other is version:
                return None
            return Against(other, self._scores.change(timed[version], timed[other]))

        return VersionTime(timed[version], against(before), against(self.best[scale]))

    def _main_first(self) -> list[Scale]:
        """Full scores on GPUs first, here or on the server, whichever has timed more versions."""
        counts = Counter(
            scale.series.server
            for scale, timed in self._by_scale.items()
            if scale.series.phase != "leaderboard" and not is_cpu(scale.series.gpu)
            for _ in timed
        )

        def place(scale: Scale) -> tuple[int, ...]:
            series = scale.series
            flaws = is_cpu(series.gpu), not scale.is_score, bool(series.basis.caveats)
            latest = max(each.run.id for each in self._by_scale[scale].values())
            return *flaws, -counts[series.server], series.phase == "leaderboard", -latest

        return sorted(self._by_scale, key=place)


def _unscored(run: Run) -> Timing | None:
    summary, timed = run.summary, largest_timed(run.result)
    if not (timed and summary.gpu):
        return None
    series = Series(summary.problem, ScoreBasis(cases=(format_spec(timed.spec),)), summary.gpu)
    return Timing(
        summary, series, timed.mean_us, (CaseTime(timed.mean_us, timed.error_us, timed.own),)
    )
