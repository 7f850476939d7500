"""The one loop that runs a plan's steps and logs their outcomes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

from popcorn_kit.engine.control import run_control
from popcorn_kit.engine.explain.memory import crowded_out
from popcorn_kit.engine.explain.slow_build import import_seconds, slow_build
from popcorn_kit.engine.log import Entry, Log
from popcorn_kit.engine.session import Session, open_session
from popcorn_kit.engine.steps import Outcome, Plan, Step, StoppedError
from popcorn_kit.engine.verdict import result_of
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.result import Result

T = TypeVar("T")

_RETRIES_IF_CROWDED = 3
_TAINTED = "after a call which could not run to its end here"
_CROWDED = "while others were using the GPU"


@dataclass
class InterruptedRun(KeyboardInterrupt):
    """A Ctrl-C that carries the partial result."""

    result: Result


def run_plan(
    plan: Plan[T], session: Session, log: Log, on_entry: Callable[[Entry], None] = lambda _: None
) -> T:
    with closing(plan):
        try:
            step = next(plan)
            while True:
                outcome = _outcome(step, session)
                log.entries.append(entry := Entry(step, outcome))
                on_entry(entry)
                step = plan.send(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]


def _outcome(step: Step, session: Session) -> Outcome:
    if (
        step.spec
        and step.kind != "sample"
        and (obstacle := session.sizes.obstacle(step.spec, step.work))
    ):
        return Outcome((obstacle,))
    if step.is_fresh and session.has_called:
        session.restart(is_quiet=step.kind == "diagnosis")
    is_tainted, earlier = session.is_tainted, list(session.calls_passed)
    outcome = _attempt_with_room(step, session, earlier)
    if not (is_tainted and outcome.failures):
        return outcome
    # A call that was cut short may have left the file's state inconsistent. So a failure counts
    # only if it recurs in a new process: alone, or else after the calls that ran to their end.
    for before in ([], earlier):
        session.restart(is_quiet=True)
        for each in before:
            _attempt(each, session)
        if (again := _attempt(step, session)).failures:
            return again
    return again if step.kind == "sample" else _with_doubt(again, outcome.failures[0], _TAINTED)


def _attempt_with_room(step: Step, session: Session, earlier: Sequence[Step]) -> Outcome:
    """Run the step. If the GPU's other users may have spoilt it, run it again after them."""
    sharing, failure = session.client.sharing, None
    outcome = _attempt(step, session)
    for retry in range(_RETRIES_IF_CROWDED if sharing.may_keep else 0):
        cause = crowded_out(outcome, sharing.crowding, session.client.environment, bool(retry))
        if not cause:
            break
        failure = failure or (outcome.failures[0] if cause == "unclear" else None)
        session.announce("other runs were in the way; trying again with the GPU alone")
        session.restart()
        session.client.ready_worker()  # the old one's memory must not wait in the queue
        sharing.keep_after_others()
        for each in earlier:  # their order and their leaks would count on the server too
            _attempt(each, session)
        outcome = _attempt(step, session)
    return _with_doubt(outcome, failure, _CROWDED) if failure and outcome.passed else outcome


def _with_doubt(outcome: Outcome, failure: Finding, when: str) -> Outcome:
    message = (
        f"{failure.message} That came {when}, and did not recur in a new process. "
        "A rare race would look the same."
    )
    doubt = Finding("check-skipped", message, "not-run", case=failure.case)
    return replace(outcome, findings=(*outcome.findings, doubt))


def _attempt(step: Step, session: Session) -> Outcome:
    session.client.sharing.forget_crowding()
    try:
        outcome = step.request() if callable(step.request) else session.run(step.request, step.work)
    except StoppedError as stop:
        return Outcome(tuple(stop.findings))
    if outcome.passed and (step.spec or step.kind == "timing") and step.kind != "sample":
        session.calls_passed.append(step)
    return outcome


@contextmanager
def running(log: Log) -> Iterator[Session]:
    """Open a session, and put its environment, output and builds in the log however it ends."""
    log.context.progress(f"{log.submission.path}: starting and building")
    session = None
    try:
        with open_session(log.submission, log.options, log.context) as session:
            session.client.sharing.may_keep = True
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
