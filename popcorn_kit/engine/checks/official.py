"""The official cases and the timing, as the server runs them for a ranked submission."""

import secrets
import statistics
from collections.abc import Sequence

from popcorn_kit.engine.result_builder import ResultBuilder
from popcorn_kit.engine.session import Session
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import with_secret
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.floors import floor_of
from popcorn_kit.model.result import Benchmark


def run_cases(session: Session, builder: ResultBuilder) -> bool:
    """Run the official cases with public and then secret seeds. Return whether they passed."""
    builder.options.progress(f"{builder.submission.path}: official cases")
    specs = session.problem.judged
    builder.add(session.skipped(specs))
    public = [case.spec for case in session.runnable(specs)]
    builder.cases_skipped += 2 * (len(specs) - len(public))
    secret = secrets.randbelow(2**31)
    for spec in (*public, *(with_secret(spec, secret) for spec in public)):
        response = session.run(p.Official(spec))
        builder.add(response.findings)
        if response.failed:
            return False
        if all(finding.code != "case-skipped" for finding in response.findings):
            builder.cases_run += 1
    if not builder.cases_run:
        builder.add([Finding("case-skipped", "No official case fits this device.", "not-run")])
    return builder.cases_run > 0


def time_scored(session: Session, builder: ResultBuilder) -> bool:
    return all(time_case(session, builder, case, ["eager"]) for case in timed_cases(session))


def timed_cases(session: Session) -> list[p.CaseInfo]:
    return session.runnable(session.problem.scored) or largest_runnable(session)


def largest_runnable(session: Session) -> list[p.CaseInfo]:
    """The largest case that fits, for a device that cannot hold a scored one."""
    cases = session.runnable((*session.problem.tests, *session.problem.benchmarks))
    return sorted(cases, key=lambda case: case.bytes_moved)[-1:]


def time_case(
    session: Session, builder: ResultBuilder, case: p.CaseInfo, baselines: Sequence[p.Subject]
) -> bool:
    """Time the submission and its baselines on one case. Return False if a timed call failed."""
    # The interpreter's time says nothing about the kernel.
    if session.interpreted or session.why_not_callable:
        return True
    builder.options.progress(f"{builder.submission.path}: timing")
    response = session.run(p.Time(case.spec, is_brief=session.problem.evaluator is not None))
    builder.add(response.findings)
    if not response.observation.samples_us:
        return not response.failed
    baseline_us: dict[str, float] = {}
    for subject in baselines:
        baseline = session.run(p.Time(case.spec, subject))
        if baseline.observation.samples_us:
            baseline_us[subject] = statistics.median(baseline.observation.samples_us)
        else:
            message = f"Could not time the {subject} baseline. {baseline.findings[-1].message}"
            builder.add([Finding("check-skipped", message, "warn", case=case.spec)])
    is_scored = case.spec in session.problem.scored
    samples = response.observation.samples_us
    floor = floor_of(baseline_us, case, session.client.environment)
    timed = Benchmark(case.spec, samples, is_scored, case.bytes_moved, baseline_us, floor)
    builder.add_times(timed)
    return True
