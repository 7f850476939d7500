"""Check a submission: the server's rules, its cases, its timing, then the strict checks."""

from collections.abc import Sequence
from pathlib import Path

from popcorn_kit.engine.evaluate import evaluate
from popcorn_kit.engine.runner import InterruptedRun
from popcorn_kit.engine.timing.samples import time_scored
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.result import Result
from popcorn_kit.options import Options
from popcorn_kit.source.submission import read_submission

__all__ = ["InterruptedRun", "Options", "Result", "RunContext", "check"]


def check(
    path: str | Path,
    options: Options | None = None,
    *,
    bench: bool = True,
    sanitize: bool = False,
    official_only: bool = False,
    cases: Sequence[str] = (),
    gpu: str | None = None,
    context: RunContext | None = None,
) -> Result:
    """Check one file, on all its cases or only on those that match `cases`.

    With `official_only`, a strict failure does not void the score. `gpu` is a card to emulate.
    """
    path = Path(path)
    options, context = (options or Options()).emulating(gpu), context or RunContext()
    submission = read_submission(path, options.problem).only(cases).for_card(gpu)
    timer = time_scored if bench else None
    return evaluate(
        submission, options, context, timer, sanitize=sanitize, official_only=official_only
    )
