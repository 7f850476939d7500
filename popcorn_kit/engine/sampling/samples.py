"""Timing one submission, in the one way that check, bench, compare, tune and profile share."""

import math
import statistics
from collections.abc import Callable, Sequence

from popcorn_kit.engine.evaluator.phase import timed_phase
from popcorn_kit.engine.result_builder import ResultBuilder
from popcorn_kit.engine.session import Response, Session, StoppedError
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.floors import floor_of
from popcorn_kit.model.result import Benchmark


def time_scored(session: Session, builder: ResultBuilder) -> bool:
    cases = timed_cases(session)
    return time_cases(session, builder, cases, lambda case: ["eager"], reuses_baselines=True)


def time_cases(
    session: Session,
    builder: ResultBuilder,
    cases: Sequence[p.CaseInfo],
    baselines_of: Callable[[p.CaseInfo], Sequence[p.Subject]],
    reuses_baselines: bool = False,
) -> bool:
    """Time the cases for a verdict and a score. Return False once a timed call has failed."""
    for case in session.progress("timing", cases):
        builder.official = builder.is_official(case.spec) and case.spec in session.problem.scored
        if not time_case(session, builder, case, baselines_of(case), reuses_baselines):
            return False
    return True


def timed_cases(session: Session) -> list[p.CaseInfo]:
    return session.runnable(session.problem.timed) or largest_runnable(session)


def largest_runnable(session: Session) -> list[p.CaseInfo]:
    """The largest case that fits, for a device that cannot hold a scored one."""
    problem = session.problem
    cases = session.runnable(problem.selected((*problem.tests, *problem.benchmarks)))
    return sorted(cases, key=lambda case: case.bytes_moved)[-1:]


def time_case(
    session: Session,
    builder: ResultBuilder,
    case: p.CaseInfo,
    baselines: Sequence[p.Subject],
    reuses_baselines: bool = False,
) -> bool:
    """Time the submission and its baselines on one case. Return False if a timed call failed."""
    # The emulator's time says nothing about the kernel.
    if session.emulates or session.why_not_callable:
        return True
    is_scored = case.spec in session.problem.scored
    response = session.run(p.Time(case.spec))
    builder.add(response.findings)
    timed = response.observation
    if not _times_us(timed):
        return not response.failed
    baseline_us: dict[str, float] = {}
    for subject in baselines:
        baseline = time_baseline(session, case, subject, reuses_baselines)
        if times_us := _times_us(baseline.observation):
            baseline_us[subject] = statistics.median(times_us)
        else:
            reason = baseline.findings[-1]
            message = f"Could not time the {subject} baseline. {reason.message}"
            skipped = Finding(
                "check-skipped", message, "warn", case=case.spec, detail=reason.detail
            )
            builder.add([skipped])
    floor = floor_of(baseline_us, case, session.client.environment)
    builder.add_times(
        Benchmark(
            case.spec,
            timed.samples_us,
            is_scored,
            case.bytes_moved,
            baseline_us,
            floor,
            timed.reported,
            timed.clock_note,
        )
    )
    return True


def time_baseline(
    session: Session, case: p.CaseInfo, subject: p.Subject, may_reuse: bool
) -> Response:
    """Time a baseline, or with `may_reuse` return a recent timing of it."""
    client, request = session.client, p.Time(case.spec, subject, bytes_moved=case.bytes_moved)
    if may_reuse and (recent := client.recent.get(request)):
        return Response((), recent)
    response = session.run(request)
    if not response.findings:
        client.recent.keep(request, response.observation, client.latest_seconds)
    return response


def take_samples(session: Session, spec: Spec, count: int) -> tuple[float, ...]:
    """About `count` checked samples. Raise StoppedError if a call fails or cannot be made.

    Where only the evaluator can call the submission, its figure for the case is the one sample.
    """
    if session.why_not_callable:
        return (timed_phase(session, "leaderboard", [spec])[0][1].mean_us,)
    response = session.run(p.Time(spec, count=count))
    if response.failed or not (times_us := _times_us(response.observation)):
        raise StoppedError(list(response.findings))
    return times_us


def _times_us(timed: p.Observation) -> tuple[float, ...]:
    """The samples, or else the board's figure alone if that is not their mean."""
    samples, reported = timed.samples_us, timed.reported
    if reported is None:
        return samples
    is_mean = samples and math.isclose(statistics.fmean(samples), reported.mean_us, rel_tol=1e-3)
    return samples if is_mean else (reported.mean_us,)
