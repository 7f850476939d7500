"""Find where and how a submission's output differs from the reference."""

from dataclasses import replace
from pathlib import Path

from popcorn_kit.engine.checks.strict import edge_cases, outside_contract, replay_requests
from popcorn_kit.engine.evaluate import interruptible, running
from popcorn_kit.engine.result_builder import ResultBuilder
from popcorn_kit.engine.session import Session, StoppedError
from popcorn_kit.errors import KitError
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.result import Result
from popcorn_kit.options import Options
from popcorn_kit.source.submission import read_submission


def diff(path: str | Path, case: str | None = None, options: Options | None = None) -> Result:
    """Try `case`, or else the official and edge cases up to the first that differs."""
    if isinstance(case, Options):
        raise TypeError("diff() takes the case second. Pass the options as options=...")
    path = Path(path)
    options = options or Options()
    submission = read_submission(path, options.problem)
    spec = submission.problem.case(case) if case is not None else None
    builder = ResultBuilder(submission, options, official=False)
    if submission.flaw:
        builder.add([submission.flaw])
    else:
        with interruptible(builder), running(builder) as session:
            session.require_direct_calls()
            cases = (
                _requested_case(session, builder, spec)
                if spec
                else _official_and_edge_cases(session)
            )
            if cases:
                builder.add(session.load())
                with session.client.exclusive():
                    _run_until_failure(session, builder, cases)
            if spec is None and not builder.has_failed:
                _note_skipped(session, builder)
    return builder.result()


def _note_skipped(session: Session, builder: ResultBuilder) -> None:
    judged = session.problem.judged
    builder.add(session.skipped(judged))
    builder.cases_skipped = len(judged) - len(session.runnable(judged))
    if not builder.cases_run:
        builder.add([Finding("case-skipped", "No official case fits this device.", "not-run")])


def _requested_case(session: Session, builder: ResultBuilder, spec: Spec) -> list[p.CaseInfo]:
    """Return the case in a list, which is empty if the case cannot run here."""
    session.case(spec)
    builder.add(replace(finding, effect="not-run") for finding in session.skipped([spec]))
    cases = session.runnable([spec])
    builder.cases_skipped = 1 - len(cases)
    for case in cases:
        if not case.legal and not (case.read_bytes and case.written_bytes > 0):
            raise KitError(f"That case is empty. Legal inputs: {session.client.contract.legal}.")
        if not case.legal:
            session.client.query(p.Describe(spec), p.Described)  # the reference may refuse it
    return cases


def _official_and_edge_cases(session: Session) -> list[p.CaseInfo]:
    official = session.runnable(session.problem.judged)
    return [*official, *(case for _, case in edge_cases(session) if case.legal)]


def _run_until_failure(session: Session, builder: ResultBuilder, cases: list[p.CaseInfo]) -> None:
    requests = replay_requests([case.spec for case in cases], with_map=True)
    for request in session.progress("comparing", requests):
        try:
            response = session.run(request)
        except StoppedError as stop:
            raise (
                stop if cases[0].legal else StoppedError(outside_contract(stop.findings))
            ) from None
        if isinstance(request, p.Probe):
            builder.cases_run += 1
        builder.add(response.findings if cases[0].legal else outside_contract(response.findings))
        if response.failed:
            return
        builder.record_margin(response)
