"""Checking one submission: run the check's plan, and judge its log."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from popcorn_kit.engine.case_news import case_news
from popcorn_kit.engine.log import Entry, Log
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

    def show(entry: Entry) -> None:
        if narrow and (news := case_news(submission.path, *entry)):
            context.progress(news)

    if submission.flaw:
        log.static = apply_rules(submission)
    else:
        with interruptible(log), _applying_rules(log):
            with running(log) as session, session.sizes.kept.making():
                run_plan(check(session, log, timer, narrow), session, log, show)
            if sanitize:
                run_sanitizer(log)
    return result_of(log, official_only)


@contextmanager
def _applying_rules(log: Log) -> Iterator[None]:
    """They take seconds on a large file, which the worker spends on building it."""
    rules: Future[None] = Future()

    def apply() -> None:
        try:
            log.static = apply_rules(log.submission)
            rules.set_result(None)
        except BaseException as error:
            rules.set_exception(error)

    threading.Thread(target=apply, daemon=True).start()  # Ctrl-C does not wait for it
    yield
    rules.result()
