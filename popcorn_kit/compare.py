"""Compare two submissions: check both, and then time them in rounds, or count in the emulator."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from popcorn_kit.engine.counting import count_pair
from popcorn_kit.engine.evaluate import evaluate
from popcorn_kit.engine.log import Log
from popcorn_kit.engine.timing.gpu_monitor import GpuMonitor
from popcorn_kit.engine.timing.rounds import (
    Round,
    SideFailedError,
    TimedCase,
    require_rounds,
    time_rounds,
)
from popcorn_kit.engine.timing.samples import time_scored
from popcorn_kit.engine.verdict import findings_of
from popcorn_kit.errors import KitError
from popcorn_kit.model.comparison import ComparedCase, Comparison, Speedup
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.host_time import Samples
from popcorn_kit.model.speedup import estimate
from popcorn_kit.model.stats import RANKINGS, RUN_TO_RUN_NOISE, interquartile_mean
from popcorn_kit.options import DEFAULT_ROUNDS, Options
from popcorn_kit.source.problem import Problem
from popcorn_kit.source.submission import Submission, read_submission
from popcorn_kit.targets.resolve import host_of

__all__ = ["Comparison", "Options", "RunContext", "compare"]


def compare(
    a: str | Path,
    b: str | Path,
    options: Options | None = None,
    *,
    rounds: int = DEFAULT_ROUNDS,
    official_only: bool = False,
    cases: Sequence[str] = (),
    gpu: str | None = None,
    context: RunContext | None = None,
) -> Comparison:
    """Compare B against A. With `official_only`, a strict failure does not stop the comparison.

    Kernels that run in the emulator are counted instead of timed. `gpu` names a card to emulate.
    """
    a = Path(a)
    b = Path(b)
    options, context = (options or Options()).emulating(gpu), context or RunContext()
    require_rounds(rounds)
    pair = [read_submission(path, options.problem).for_card(gpu) for path in (a, b)]
    if pair[0].problem != pair[1].problem:
        raise KitError(
            f"{a} is for {pair[0].problem.name} and {b} for {pair[1].problem.name}. "
            "Compare two files for one problem."
        )
    pair = [submission.only(cases) for submission in pair]
    first, second = (
        evaluate(s, options, context, time_scored, official_only=official_only) for s in pair
    )
    checked = Comparison((first, second))
    if not all(each.is_accepted(official_only) for each in checked.results):
        return checked
    if not (first.benchmarks and second.benchmarks and first.environment):
        return _with_counts(checked, pair, options, context)
    monitor = GpuMonitor(first.environment.uuid, host_of(options, context))
    try:
        timed = time_rounds(pair, options, context, rounds, monitor)
    except SideFailedError as failure:
        return _with_failure(checked, failure, Log(pair[failure.side], options, context))
    return _with_speedups(checked, pair[0].problem, timed, monitor.findings())


def _with_counts(
    checked: Comparison, pair: Sequence[Submission], options: Options, context: RunContext
) -> Comparison:
    by_server = ", or time each file with `pk submit --mode benchmark`"
    message = (
        "Without a GPU there are no times, and counts cannot say which file is faster. Run this "
        f"on a GPU or with --on{'' if pair[0].problem.execbench else by_server}."
    )
    no_times = Finding("needs-gpu", message, "not-run")
    if not any(each.environment and each.environment.emulated for each in checked.results):
        message = "No case could be timed on this device. Name a smaller one with --case."
        return replace(checked, findings=(replace(no_times, message=message),))
    counts, warnings = count_pair(pair, options, context)
    return replace(checked, findings=(no_times, *warnings), counts=counts or None)


def _with_speedups(
    checked: Comparison, problem: Problem, rounds: Sequence[Round], findings: list[Finding]
) -> Comparison:
    combine = RANKINGS["geom" if problem.timed != problem.scored else problem.ranking_by]

    def speedup(by_round: Sequence[Round], times_of: Callable[[TimedCase], list[float]]) -> Speedup:
        times = [list(map(times_of, cases)) for cases in by_round]
        return estimate(
            *([combine([c[side] for c in cases]) for cases in times] for side in (0, 1))
        )

    def own_speedup(by_round: Sequence[Round]) -> Speedup:
        """By the board's clock where the files' Python explains that, or else by own times."""
        own, by_clock = speedup(by_round, TimedCase.typical_us), speedup(by_round, _by_clock)
        low, high = by_clock.interval
        is_hidden = own.value > high >= 1 or own.value < low <= 1
        is_pythons = speedup(by_round, _python).verdict == by_clock.verdict != "no-difference"
        return by_clock if is_hidden or is_pythons else own

    def compared(case: Sequence[TimedCase]) -> ComparedCase:
        a_us, b_us = (tuple(each.sides[side].times_us for each in case) for side in (0, 1))
        spec, case_speedup = case[0].spec, own_speedup([[each] for each in case])
        return ComparedCase(
            spec, spec in problem.scored, a_us, b_us, case_speedup, _kernel_us(case)
        )

    overall, by_means = own_speedup(rounds), speedup(rounds, _means)
    by_clock, by_kernels = speedup(rounds, _by_clock), speedup(rounds, _kernels)
    if abs(by_clock.value / by_kernels.value - 1) > RUN_TO_RUN_NOISE:
        message = (
            f"The GPU waited for the host. B's kernels are {by_kernels.value:.3f}× as fast as A's, "
            f"and the board's clock gave {by_clock.value:.3f}×. The verdict counts only the waits "
            "that a file's own Python explains."
        )
        findings = [*findings, Finding("host-delays", message, "warn")]
    low, high = by_means.interval
    if (
        by_means.verdict not in (overall.verdict, by_clock.verdict, "no-difference")
        and not low < overall.value < high
    ):
        message = (
            f"By the mean, which the leaderboard ranks by, B is {by_means.verdict} "
            f"({by_means.value:.3f}×). One file has occasional slow calls: look for periodic work."
        )
        findings = [*findings, Finding("uneven-times", message, "warn")]
    cases = tuple(map(compared, zip(*rounds, strict=True)))
    return replace(checked, speedup=overall, cases=cases, findings=tuple(findings))


def _by_clock(case: TimedCase) -> list[float]:
    return [interquartile_mean(each.times_us) for each in case.sides]


def _means(case: TimedCase) -> list[float]:
    return [statistics.fmean(each.times_us) for each in case.sides]


def _python(case: TimedCase) -> list[float]:
    """How long each file's call takes the host, in units of the host's pace."""
    return [
        own.call_us / own.pace_us if own.pace_us else 1 for own in map(Samples.typical, case.sides)
    ]


def _kernels(case: TimedCase) -> list[float]:
    return [each.typical().kernel_us for each in case.sides]


def _kernel_us(case: Sequence[TimedCase]) -> tuple[float, float] | None:
    """Each file's kernel time over all rounds, if the clock shows the host's part."""
    if not all(side.host for each in case for side in each.sides):
        return None
    a_us, b_us = map(statistics.geometric_mean, zip(*map(_kernels, case), strict=True))
    return a_us, b_us


def _with_failure(checked: Comparison, failure: SideFailedError, log: Log) -> Comparison:
    """Add a failure during timing to that file's result, and clear its score."""
    results = list(checked.results)
    log.note(*failure.findings)
    findings = (*results[failure.side].findings, *findings_of(log))
    results[failure.side] = replace(results[failure.side], findings=findings, score_us=None)
    return Comparison((results[0], results[1]))
