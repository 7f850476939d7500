"""Checking one submission: run the check's plan, and judge its log."""

from popcorn_kit.engine.log import Log
from popcorn_kit.engine.plans.check import Timer, check
from popcorn_kit.engine.plans.sanitizer import run_sanitizer
from popcorn_kit.engine.runner import interruptible, run_plan, running
from popcorn_kit.engine.verdict import result_of
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.result import Result
from popcorn_kit.options import Options
from popcorn_kit.source.rules import apply_rules
from popcorn_kit.source.submission import Submission


def evaluate(
    submission: Submission,
    options: Options,
    context: RunContext,
    timer: Timer | None = None,
    *,
    sanitize: bool = False,
    official_only: bool = False,
    narrow: bool = True,
) -> Result:
    """Check and time a submission. With `narrow`, failures are shrunk and confirmed afresh."""
    log = Log(submission, options, context)

    def check_rules() -> None:
        log.static = apply_rules(submission, context.progress)

    if submission.flaw:
        check_rules()
    else:
        with interruptible(log):
            with running(log, meanwhile=check_rules) as session:
                run_plan(check(session, log, timer, narrow), session, log)
            if sanitize:
                run_sanitizer(log)
    return result_of(log, official_only)
