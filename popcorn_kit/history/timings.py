"""Scores with the times of their cases, measured locally or by the server."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from popcorn_kit.history.rows import server_case_key
from popcorn_kit.history.runs import Sent, Summary
from popcorn_kit.model.host_time import OwnTime
from popcorn_kit.model.job import RANKED_PHASES, SHORTEST_US, TIMED_OUT, Job, Phase
from popcorn_kit.model.score_basis import ScoreBasis
from popcorn_kit.model.stats import RANKINGS


class Series(NamedTuple):
    """What scores must share to be compared."""

    problem: str
    basis: ScoreBasis  # on a server, the board's own rule and cases
    gpu: str  # a local device's name, or the server's name for its runner
    server: str | None = None  # its URL; None for local times
    # The server times a ranked job twice, in different ways: `benchmark`, then `leaderboard`.
    phase: str | None = None


class CaseTime(NamedTuple):
    mean_us: float
    error_us: float | None  # the standard error of the mean
    own: OwnTime | None = None  # without the host's delays; None if they are unknown

    @property
    def own_or_mean(self) -> OwnTime:
        return self.own or OwnTime(self.mean_us, self.error_us or 0)


@dataclass(frozen=True)
class Timing:
    """One score of one run."""

    run: Summary
    series: Series
    score_us: float
    # One for each of `series.basis.cases`, or none. The server hides those of the `leaderboard`
    # phase, so there they are the same job's `benchmark` times.
    times: tuple[CaseTime, ...]
    job: Job | None = None  # None for local times
    wrong: Summary | None = None  # the run whose job keeps this source from ranking

    @property
    def kernel_us(self) -> float | None:
        """The score without the waits for the host, or None if no case shows them."""
        if not any(each.own for each in self.times):
            return None
        times = [each.own_or_mean.kernel_us for each in self.times]
        return min(RANKINGS[self.series.basis.ranking_by](times), self.score_us)

    @property
    def weights(self) -> tuple[float, ...]:
        """For each case, the share of a small relative change in its time that the score gets."""
        means = [each.mean_us for each in self.times]
        if self.series.basis.ranking_by == "mean":
            return tuple(mean / sum(means) for mean in means)
        return tuple(1 / len(means) for _ in means)  # `last` scores only one case

    @property
    def relative_error(self) -> float:
        """The score's standard error as a share of it, from those of its cases."""
        pairs = zip(self.weights, self.times, strict=True)
        return math.hypot(*(weight * (t.error_us or 0) / t.mean_us for weight, t in pairs))


def server_timings(sent: Sequence[Sent]) -> list[Timing]:
    """Return the scores of the jobs that passed, the oldest first. A ranked job has two."""
    oldest_first = sorted(sent, key=lambda each: each.run.id)
    wrong = {_source_there(each): each.run for each in disqualifying(oldest_first)[::-1]}
    return [
        timing
        for each in oldest_first
        if each.job.verdict == "pass"
        for timing in _timings_of(each.run, each.job, wrong.get(_source_there(each)))
    ]


def disqualifying(sent: Sequence[Sent]) -> list[Sent]:
    """Return the jobs that keep their source from ranking on their GPU.

    A wrong case always does. A crash, or a failure that the server hides as it does a secret run's,
    may be the machine's fault, so it does only if the source has never passed that phase.
    """

    def key(each: Sent, phase: Phase) -> tuple[object, ...]:
        return _source_there(each), phase.name, phase.secret

    passed = {key(each, phase) for each in sent for phase in each.job.phases if phase.passed}

    def counts(each: Sent, phase: Phase) -> bool:
        is_judged = phase.name in RANKED_PHASES and phase.exit_code != TIMED_OUT
        return phase.has_wrong_case or (is_judged and key(each, phase) not in passed)

    return [each for each in sent if any(counts(each, phase) for phase in each.job.phases)]


def best_of_each_series(timings: Sequence[Timing]) -> list[Timing]:
    """Return the fastest score that ranks in each series. Of equal ones, the first."""
    ranked = sorted((t for t in timings if not t.wrong), key=lambda t: (t.score_us, t.run.id))
    best = {each.series: each for each in reversed(ranked)}
    return sorted(best.values(), key=lambda t: (t.series.problem, t.series.gpu, t.series.phase))


def best_jobs(timings: Sequence[Timing]) -> set[int]:
    """Return the runs whose job's own score is the best of its series."""
    bests = best_of_each_series(timings)
    return {each.run.id for each in bests if each.job and each.job.mode == each.series.phase}


def _source_there(sent: Sent) -> tuple[str | None, ...]:
    return sent.job.server, sent.job.board, sent.job.gpu, sent.run.source_sha256


def _timings_of(run: Summary, job: Job, wrong: Summary | None) -> Iterator[Timing]:
    rule = job.ranking_by or run.score_basis.ranking_by
    cases = job.scored_cases(rule)
    times = tuple(CaseTime(case.mean_us or 0, case.error_us) for case in cases)
    specs = tuple(server_case_key(case.spec) for case in cases) or run.score_basis.cases
    scores = {
        "benchmark": RANKINGS[rule]([each.mean_us for each in times]) if times else None,
        "leaderboard": job.score_us if job.mode == "leaderboard" else None,
    }
    for phase, score in scores.items():
        if score and score >= SHORTEST_US and job.gpu:
            series = Series(run.problem, ScoreBasis(rule, specs), job.gpu, job.server, phase)
            yield Timing(run, series, score, times, job, wrong)
