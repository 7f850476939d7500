"""What the server does with a ranked submission."""

import secrets
import statistics
from collections.abc import Sequence

from popcorn_kit import protocol as p
from popcorn_kit.check.ledger import Ledger
from popcorn_kit.findings import Finding
from popcorn_kit.floors import floor_of
from popcorn_kit.records import Benchmark
from popcorn_kit.session import Session
from popcorn_kit.specs import with_secret


def run_cases(session: Session, ledger: Ledger) -> bool:
    """The tests and the scored cases, with their public seeds and then with secret ones."""
    ledger.options.progress(f"{ledger.submission.path}: official cases")
    specs = session.problem.judged
    ledger.add(session.skipped(specs))
    public = [case.spec for case in session.runnable(specs)]
    ledger.cases_skipped += 2 * (len(specs) - len(public))
    secret = secrets.randbelow(2**31)
    for spec in (*public, *(with_secret(spec, secret) for spec in public)):
        outcome = session.run(p.Official(spec))
        ledger.add(outcome.findings)
        if outcome.failed:
            return False
        ledger.cases_run += all(finding.code != "case-skipped" for finding in outcome.findings)
    if not ledger.cases_run:
        ledger.add([Finding("case-skipped", "No official case fits this device.", "not-run")])
    return ledger.cases_run > 0


def time_scored(session: Session, ledger: Ledger) -> bool:
    return all(time_case(session, ledger, case, ["eager"]) for case in timed_cases(session))


def timed_cases(session: Session) -> list[p.CaseInfo]:
    return session.runnable(session.problem.scored) or stand_in(session)


def stand_in(session: Session) -> list[p.CaseInfo]:
    """The largest case that fits, for a device that cannot hold a scored one."""
    cases = session.runnable((*session.problem.tests, *session.problem.benchmarks))
    return sorted(cases, key=lambda case: case.bytes_moved)[-1:]


def time_case(
    session: Session, ledger: Ledger, case: p.CaseInfo, rivals: Sequence[p.Subject]
) -> bool:
    # The interpreter's time says nothing about the kernel.
    if session.interpreted or session.obstacle:
        return True
    ledger.options.progress(f"{ledger.submission.path}: timing")
    outcome = session.run(p.Time(case.spec, is_brief=session.problem.evaluator is not None))
    ledger.add(outcome.findings)
    if not outcome.seen.samples_us:
        return not outcome.failed
    rivals_us: dict[str, float] = {}
    for subject in rivals:
        rival = session.run(p.Time(case.spec, subject))
        if rival.seen.samples_us:
            rivals_us[subject] = statistics.median(rival.seen.samples_us)
        else:
            message = f"Could not time the {subject} baseline. {rival.findings[-1].message}"
            ledger.add([Finding("check-skipped", message, "warn", case=case.spec)])
    is_scored = case.spec in session.problem.scored
    samples, floor = outcome.seen.samples_us, floor_of(rivals_us, case, session.link.environment)
    ledger.add_times(Benchmark(case.spec, samples, is_scored, case.bytes_moved, rivals_us, floor))
    return True
