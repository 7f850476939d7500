"""Find where and how a submission's output differs from the reference."""

from dataclasses import replace
from pathlib import Path

from popcorn_kit import protocol as p
from popcorn_kit.check.evaluation import interruptible, running
from popcorn_kit.check.ledger import Ledger
from popcorn_kit.check.strict import edge_cases, outside_contract, replay_requests
from popcorn_kit.errors import KitError
from popcorn_kit.options import Options
from popcorn_kit.records import Result
from popcorn_kit.session import Session, StoppedError
from popcorn_kit.specs import Spec
from popcorn_kit.submission import read_submission


def diff(path: Path, case: str | None = None, options: Options | None = None) -> Result:
    """Try `case`, or else the official and edge cases up to the first that differs."""
    options = options or Options()
    submission = read_submission(path, options.problem)
    spec = submission.problem.case(case) if case is not None else None
    ledger = Ledger(submission, options, official=False)
    if submission.flaw:
        ledger.add([submission.flaw])
    else:
        with interruptible(ledger), running(ledger) as session:
            session.require_own_calls()
            cases = _chosen(session, ledger, spec) if spec else _all(session)
            if cases:
                ledger.add(session.load())
                with session.link.exclusive():
                    _search(session, ledger, cases)
            if spec is None and not ledger.findings:
                ledger.add(session.skipped(session.problem.judged))
    return ledger.result()


def _chosen(session: Session, ledger: Ledger, spec: Spec) -> list[p.CaseInfo]:
    session.case(spec)
    ledger.add(replace(finding, effect="not-run") for finding in session.skipped([spec]))
    cases = session.runnable([spec])
    for case in cases:
        if not case.legal and not (case.read_bytes and case.written_bytes > 0):
            raise KitError(f"That case is empty. Legal inputs: {session.link.contract.legal}.")
        if not case.legal:
            session.link.query(p.Describe(spec), p.Described)  # the reference may refuse it
    return cases


def _all(session: Session) -> list[p.CaseInfo]:
    official = session.runnable(session.problem.judged)
    return [*official, *(case for _, case in edge_cases(session) if case.legal)]


def _search(session: Session, ledger: Ledger, cases: list[p.CaseInfo]) -> None:
    for request in replay_requests([case.spec for case in cases], with_map=True):
        try:
            outcome = session.run(request)
        except StoppedError as stop:
            raise (
                stop if cases[0].legal else StoppedError(outside_contract(stop.findings))
            ) from None
        ledger.cases_run += isinstance(request, p.Probe)
        ledger.add(outcome.findings if cases[0].legal else outside_contract(outcome.findings))
        if outcome.failed:
            return
        ledger.record_margin(outcome)
