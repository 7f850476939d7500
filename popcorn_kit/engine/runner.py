"""The one loop that runs a plan's steps and logs their outcomes."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

from popcorn_kit.engine.control import run_control
from popcorn_kit.engine.explain.slow_build import import_seconds, slow_build
from popcorn_kit.engine.log import Entry, Log
from popcorn_kit.engine.session import Session, open_session
from popcorn_kit.engine.steps import Outcome, Plan, Step, StoppedError
from popcorn_kit.engine.verdict import result_of
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.result import Result

T = TypeVar("T")


@dataclass
class InterruptedRun(KeyboardInterrupt):
    """A Ctrl-C that carries the partial result."""

    result: Result


def run_plan(plan: Plan[T], session: Session, log: Log) -> T:
    with closing(plan):  # it may hold the device's lock
        try:
            step = next(plan)
            while True:
                outcome = _outcome(step, session, log)
                log.entries.append(Entry(step, outcome))
                step = plan.send(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]


def _outcome(step: Step, session: Session, log: Log) -> Outcome:
    if (
        step.spec
        and step.kind != "sample"
        and (obstacle := session.sizes.obstacle(step.spec, step.work))
    ):
        return Outcome((obstacle,))
    if step.is_fresh and session.has_called:
        session.restart(is_quiet=step.kind == "diagnosis")
    is_tainted = session.is_tainted
    outcome = _attempt(step, session)
    if not (is_tainted and outcome.failures):
        return outcome
    # A call that was cut short may have left the file's state inconsistent. So a failure counts
    # only if it recurs in a new process: alone, or else after the calls that ran to their end.
    calls = [
        each
        for each, earlier in log.entries
        if each.spec and each.kind != "sample" and earlier.passed
    ]
    for before in ([], calls):
        session.restart(is_quiet=True)
        for each in before:
            _attempt(each, session)
        if (again := _attempt(step, session)).failures:
            return again
    return again if step.kind == "sample" else _with_doubt(again, outcome.failures[0])


def _with_doubt(outcome: Outcome, failure: Finding) -> Outcome:
    message = (
        f"{failure.message} That came after a call which could not run to its end here, and did "
        "not recur in a new process. A rare race would look the same."
    )
    doubt = Finding("check-skipped", message, "not-run", case=failure.case)
    return replace(outcome, findings=(*outcome.findings, doubt))


def _attempt(step: Step, session: Session) -> Outcome:
    try:
        return step.request() if callable(step.request) else session.run(step.request, step.work)
    except StoppedError as stop:
        return Outcome(tuple(stop.findings))


@contextmanager
def running(log: Log, meanwhile: Callable[[], None] = lambda: None) -> Iterator[Session]:
    """Open a session, and put its environment, output and builds in the log however it ends."""
    log.context.progress(f"{log.submission.path}: starting and building")
    session = None
    try:
        with open_session(log.submission, log.options, log.context, meanwhile=meanwhile) as session:
            yield session
    except StoppedError as stop:
        log.note(*stop.findings)
    finally:
        if session:
            client = session.client
            log.environment, log.builds = client.environment, client.builds
            log.output, log.cold_import_s = client.printed, import_seconds(client)
            log.last_case, log.phase = client.case, client.phase
            log.note(*slow_build(client), is_official=True)
    run_control(log)


@contextmanager
def interruptible(log: Log) -> Iterator[None]:
    """Turn a Ctrl-C into an InterruptedRun with the findings so far."""
    try:
        yield
    except KeyboardInterrupt:
        if log.phase:
            doing = f"in the evaluator's {log.phase} phase"
        else:
            doing = "while running a case" if log.last_case else "during the import or the build"
        message = f"Interrupted by Ctrl-C {doing}, so the check is incomplete."
        log.note(Finding("interrupted", message, "not-run", case=log.last_case), is_official=True)
        raise InterruptedRun(result_of(log)) from None
