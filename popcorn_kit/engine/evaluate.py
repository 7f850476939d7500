"""Evaluating one submission: the stages of a check, in order."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from popcorn_kit.engine.case_limits import CaseLimit
from popcorn_kit.engine.checks import official, strict
from popcorn_kit.engine.checks.diagnosis import diagnose
from popcorn_kit.engine.checks.sanitizer import run_sanitizer
from popcorn_kit.engine.evaluator import schedule
from popcorn_kit.engine.result_builder import ResultBuilder
from popcorn_kit.engine.session import Session, StoppedError, open_session
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.findings import Finding, verdict_of
from popcorn_kit.model.protocol import Prepare
from popcorn_kit.model.result import Result
from popcorn_kit.options import Options
from popcorn_kit.source.rules import apply_rules
from popcorn_kit.source.submission import Submission

# Times the submission, and says whether all its timed calls were right.
Timer: TypeAlias = Callable[[Session, ResultBuilder], bool]
_HARMLESS = CaseLimit(1 << 20, flops=1e8)


@dataclass
class InterruptedRun(KeyboardInterrupt):
    """A Ctrl-C that carries the partial result."""

    result: Result


def evaluate(
    submission: Submission,
    options: Options,
    timer: Timer | None = None,
    *,
    sanitize: bool = False,
    official_only: bool = False,
    narrow: bool = True,
) -> Result:
    """Check and time a submission. With `narrow`, failures are shrunk and confirmed afresh."""
    builder = ResultBuilder(submission, options)

    def check_rules() -> None:
        builder.static = apply_rules(submission)

    if submission.flaw:
        check_rules()
    else:
        with interruptible(builder):
            with running(builder, meanwhile=check_rules) as session:
                _run_stages(session, builder, timer)
            if narrow:
                diagnose(builder)
                _look_beyond_rounding(builder)
            if sanitize:
                run_sanitizer(builder)
    return builder.result(official_only)


def _run_stages(session: Session, builder: ResultBuilder, timer: Timer | None) -> None:
    client = session.client
    warm_up_case = None
    if client.on_gpu and builder.options.build != "exact":  # CUDA's start overlaps the build
        client.worker.send(Prepare(in_background=True))
        warm_up_case = _small_case(session)
    builder.add(session.load(warm_up_case=warm_up_case))
    # Any work on a GPU disturbs another run's samples. A CPU is locked only for timing.
    with client.exclusive("cuda"):
        is_exact = builder.options.build == "exact"
        if session.problem.evaluator and (is_exact or session.why_not_callable):
            schedule.run_evaluator(session, builder, is_timed=timer is not None)
        if not official.run_public_cases(session, builder):
            return
        if timer:
            with client.exclusive("cpu"):
                if not timer(session, builder):
                    return
        if not session.why_not_callable and official.run_secret_cases(session, builder):
            # The strict checks come last, so that a crash in them spoils no official verdict.
            builder.official, builder.has_passed_checker = False, True
            strict.run_checks(session, builder)


def _small_case(session: Session) -> Spec | None:
    """A case that is too small to disturb another run, and so needs no lock on the GPU."""
    cases = session.client.inspect(session.problem.judged) if session.problem.has_contract else ()
    return next((case.spec for case in cases if _HARMLESS.admits(case)), None)


def _look_beyond_rounding(builder: ResultBuilder) -> None:
    """A difference that only a GPU can judge has ended the check, and must hide no real fault."""
    if not builder.has_failed or verdict_of(tuple(builder.judged_findings)) == "fail":
        return
    builder.findings, builder.official = builder.judged_findings, False
    try:
        with open_session(builder.submission, builder.options.for_follow_up) as session:
            session.load()
            strict.probe_beyond_rounding(session, builder)
    except StoppedError as stop:
        builder.add(stop.findings)


@contextmanager
def running(
    builder: ResultBuilder, meanwhile: Callable[[], None] = lambda: None
) -> Iterator[Session]:
    """Open a session, and add what it found to `builder` however it ends."""
    builder.options.progress(f"{builder.submission.path}: starting and building")
    session = None
    try:
        with open_session(builder.submission, builder.options, meanwhile=meanwhile) as session:
            yield session
    except StoppedError as stop:
        builder.add(stop.findings)
    finally:
        if session:
            builder.close(session)


@contextmanager
def interruptible(builder: ResultBuilder) -> Iterator[None]:
    """Turn a Ctrl-C into an InterruptedRun with the findings so far."""
    try:
        yield
    except KeyboardInterrupt:
        if builder.phase:
            doing = f"in the evaluator's {builder.phase} phase"
        elif builder.last_case:
            doing = "while running a case"
        else:
            doing = "during the import or the build"
        message = f"Interrupted by Ctrl-C {doing}, so the check is incomplete."
        builder.official = not builder.has_evaluators_verdict
        builder.add([Finding("interrupted", message, "not-run", case=builder.last_case)])
        raise InterruptedRun(builder.result()) from None
