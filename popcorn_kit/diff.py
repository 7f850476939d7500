"""Find where and how a submission's output differs from the reference."""

from pathlib import Path

from popcorn_kit.engine.log import Log
from popcorn_kit.engine.plans import replay
from popcorn_kit.engine.runner import interruptible, run_plan, running
from popcorn_kit.engine.verdict import result_of
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.result import Result
from popcorn_kit.options import Options
from popcorn_kit.source.submission import read_submission

__all__ = ["Options", "Result", "RunContext", "diff"]


def diff(
    path: str | Path,
    case: str | None = None,
    options: Options | None = None,
    *,
    gpu: str | None = None,
    context: RunContext | None = None,
) -> Result:
    """Try `case`, or else the official and edge cases up to the first that differs."""
    if isinstance(case, Options):
        raise TypeError("diff() takes the case second. Pass the options as options=...")
    options = (options or Options()).emulating(gpu)
    submission = read_submission(Path(path), options.problem).for_card(gpu)
    spec = submission.problem.case(case) if case is not None else None
    log = Log(submission, options, context or RunContext())
    if submission.flaw:
        log.note(submission.flaw)
    else:
        with interruptible(log), running(log) as session:
            run_plan(replay.diff(session, log, spec), session, log)
    return result_of(log)
