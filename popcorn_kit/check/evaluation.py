"""The order of an evaluation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from popcorn_kit.check import official, phases, strict
from popcorn_kit.check.diagnosis import diagnose
from popcorn_kit.check.ledger import Ledger
from popcorn_kit.check.sanitizer import run_sanitizer
from popcorn_kit.findings import Finding
from popcorn_kit.options import Options
from popcorn_kit.records import Result
from popcorn_kit.rules import apply_rules
from popcorn_kit.session import Session, StoppedError, open_session
from popcorn_kit.submission import Submission, read_submission

# Times the submission, and says whether all its timed calls were right.
Timer: TypeAlias = Callable[[Session, Ledger], bool]


@dataclass
class InterruptedRun(KeyboardInterrupt):
    """Ctrl-C, with what was known by then."""

    result: Result


def check(
    path: Path,
    options: Options | None = None,
    *,
    bench: bool = True,
    sanitize: bool = False,
    official_only: bool = False,
) -> Result:
    """Check one file. With `official_only`, a strict failure does not void the score."""
    options = options or Options()
    submission = read_submission(path, options.problem)
    timer = official.time_scored if bench else None
    return evaluate(submission, options, timer, sanitize=sanitize, official_only=official_only)


def evaluate(
    submission: Submission,
    options: Options,
    timer: Timer | None = None,
    *,
    sanitize: bool = False,
    official_only: bool = False,
    narrow: bool = True,
) -> Result:
    """Without `narrow`, a failure is reported as it was met: not shrunk, and not tried alone."""
    ledger = Ledger(submission, options, static=apply_rules(submission))
    if not submission.flaw:
        with interruptible(ledger):
            with running(ledger) as session:
                _run_stages(session, ledger, timer)
            if narrow:
                diagnose(ledger)
            if sanitize:
                run_sanitizer(ledger)
    return ledger.result(official_only)


def _run_stages(session: Session, ledger: Ledger, timer: Timer | None) -> None:
    ledger.add(session.load())
    link = session.link
    # Any work on a GPU disturbs another run's samples. On a CPU only timings take turns.
    with link.exclusive("cuda"):
        if session.problem.evaluator:
            phases.run_phases(session, ledger, is_timed=timer is not None)
            ledger.official = False
            phases.try_own_call(session, ledger)
        elif not official.run_cases(session, ledger):
            return
        if timer:
            with link.exclusive("cpu"):
                if not timer(session, ledger):
                    return
        # Last, so that a crash here costs neither the official verdict nor a clean timing.
        ledger.official = False
        if not session.obstacle:
            strict.run_checks(session, ledger)


@contextmanager
def running(ledger: Ledger) -> Iterator[Session]:
    """A session whose end, good or bad, goes into the ledger."""
    ledger.options.progress(f"{ledger.submission.path}: starting and building")
    session = None
    try:
        with open_session(ledger.submission, ledger.options) as session:
            yield session
    except StoppedError as stop:
        ledger.add(stop.findings)
    finally:
        if session:
            ledger.close(session)


@contextmanager
def interruptible(ledger: Ledger) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        doing = "while running a case" if ledger.last_case else "during the import or the build"
        doing = f"in the evaluator's {ledger.phase} phase" if ledger.phase else doing
        message = f"Interrupted by Ctrl-C {doing}, so the check is incomplete."
        ledger.add([Finding("interrupted", message, case=ledger.last_case)])
        raise InterruptedRun(ledger.result()) from None
