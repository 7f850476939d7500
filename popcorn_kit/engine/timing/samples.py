"""Timing one submission, in the one way that check, bench, compare, tune and profile share."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from popcorn_kit.engine.evaluator.phase import timed_phase
from popcorn_kit.engine.log import Log
from popcorn_kit.engine.recent_measurements import agree
from popcorn_kit.engine.session import Session
from popcorn_kit.engine.sizes import default_limit
from popcorn_kit.engine.steps import Outcome, Plan, Step
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.floors import floor_of
from popcorn_kit.model.host_time import Samples
from popcorn_kit.model.result import Benchmark

_TIMED_SHARE = 0.1  # of a case's work, since its samples take many calls
_LONG_CALL_US = 10_000  # from here on, a board's batching and cache clearing hardly matter


def time_scored(session: Session, log: Log) -> Plan[bool]:
    cases = timed_cases(session)
    if not session.client.on_gpu and len(cases) < len(session.problem.timed):
        cases = cases[:1]  # there will be no score, and a CPU's times say little
    return time_cases(session, log, cases, lambda case: ["eager"], reuses_eager=True)


def time_cases(
    session: Session,
    log: Log,
    cases: Sequence[p.CaseInfo],
    baselines_of: Callable[[p.CaseInfo], Sequence[p.Subject]],
    reuses_eager: bool = False,
) -> Plan[bool]:
    """Time the cases for a verdict and a score. Return False once a timed call has failed."""
    if session.emulates or session.route().why_not_callable:
        return True  # emulated times mean nothing, and an evaluator's phase reports its own
    for case in session.progress("timing", cases):
        timing = partial(time_case, session, case, baselines_of(case), reuses_eager)
        is_judged = log.has_passed("secret", case.spec)  # by the whole evaluator
        is_official = case.spec in session.problem.scored and not is_judged
        if (yield Step("timing", timing, (case.spec,), is_official=is_official)).failures:
            return False
    return True


def timeable(session: Session, specs: Sequence[Spec]) -> list[p.CaseInfo]:
    """The cases that this device can time."""
    work = math.inf if session.problem.selection else default_limit(_TIMED_SHARE)
    return session.sizes.fitting(specs, work)


def timed_cases(session: Session) -> list[p.CaseInfo]:
    return timeable(session, session.problem.timed) or largest_timeable(session)


def largest_timeable(session: Session) -> list[p.CaseInfo]:
    """The largest case that fits, for a device that cannot hold a scored one."""
    problem = session.problem
    cases = timeable(session, problem.selected((*problem.tests, *problem.benchmarks)))
    return sorted(cases, key=lambda case: case.bytes_moved)[-1:]


def time_case(
    session: Session,
    case: p.CaseInfo,
    baselines: Sequence[p.Subject],
    reuses_eager: bool = False,
) -> Outcome:
    """Time the submission and its baselines on one case."""
    problem = session.problem
    averaged = len(problem.timed) if problem.ranking_by == "geom" else 1
    outcome = session.run(p.Time(case.spec, cases_averaged=averaged))
    timed, findings = outcome.observation, list(outcome.findings)
    if not _times_us(timed):
        return Outcome(outcome.findings)
    baseline_us: dict[str, float] = {}
    eager_age_s = None
    if reuses_eager and (recent := session.client.recent.confirmed_time(_request(case, "eager"))):
        baseline_us["eager"], eager_age_s = recent
    for subject in [each for each in baselines if each not in baseline_us]:
        baseline = time_baseline(session, case, subject, allows_one_call=reuses_eager)
        if times_us := _times_us(baseline.observation):
            baseline_us[subject] = statistics.median(times_us)
        else:
            reason = baseline.findings[-1]
            message = f"Could not time the {subject} baseline. {reason.message}"
            findings.append(
                Finding("check-skipped", message, "warn", case=case.spec, detail=reason.detail)
            )
    samples = _samples(timed)
    benchmark = Benchmark(
        case.spec,
        timed.samples_us,
        case.spec in problem.scored,
        case.bytes_moved,
        baseline_us,
        floor_of(baseline_us, case, session.client.environment),
        timed.reported,
        timed.clock_note,
        eager_age_s,
        samples.mean() if samples.host else None,
        samples.waits_us() if samples.host else None,
    )
    return Outcome(tuple(findings), benchmarks=(benchmark,))


def time_baseline(
    session: Session, case: p.CaseInfo, subject: p.Subject, allows_one_call: bool = False
) -> Outcome:
    """Time a baseline. PyTorch's time is kept for later checks."""
    client, request = session.client, _request(case, subject)
    if subject != "eager":
        return session.run(request)
    sized_us = case.costs.reference_seconds * 1e6 if case.costs and client.on_gpu else None
    outcome = _one_long_call(session, request, sized_us) if allows_one_call and sized_us else None
    outcome = outcome or session.run(request)
    if not outcome.findings and (times := _times_us(outcome.observation)):
        client.recent.keep_time(request, statistics.median(times), client.latest_seconds, sized_us)
    return outcome


def _one_long_call(session: Session, request: p.Time, sized_us: float) -> Outcome | None:
    """One call, if it confirms the sizing's time. An evaluator may make hundreds."""
    evaluator = session.problem.evaluator
    if sized_us < _LONG_CALL_US or not evaluator or evaluator.captures_graphs:
        return None
    outcome = session.run(replace(request, count=1))
    times = outcome.observation.samples_us
    return outcome if times and agree(times[0], sized_us) else None


def _request(case: p.CaseInfo, baseline: p.Subject) -> p.Time:
    return p.Time(case.spec, baseline, bytes_moved=case.bytes_moved)


def take_samples(session: Session, spec: Spec, count: int) -> Samples:
    """About `count` checked samples. Raise StoppedError if a call fails or cannot be made.

    Where only the evaluator can call the submission, its figure for the case is the one sample.
    """
    if session.route().why_not_callable:
        return Samples((timed_phase(session, "leaderboard", [spec])[0][1].mean_us,))
    return _samples(session.observe(p.Time(spec, count=count)))


def _samples(timed: p.Observation) -> Samples:
    times_us = _times_us(timed)
    return Samples(times_us, timed.host if times_us == timed.samples_us else None)


def _times_us(timed: p.Observation) -> tuple[float, ...]:
    """The samples, or only the evaluator's reported time if that differs from their mean."""
    samples, reported = timed.samples_us, timed.reported
    if reported is None or reported.is_median:
        return samples
    is_mean = samples and math.isclose(statistics.fmean(samples), reported.mean_us, rel_tol=1e-3)
    return samples if is_mean else (reported.mean_us,)
