"""Saying how each case has ended, while the check goes on."""

from pathlib import Path

from popcorn_kit.engine.steps import Outcome, Step
from popcorn_kit.model.cases import format_spec
from popcorn_kit.model.progress import CaseEnded, CaseFailed

_MAX_MESSAGE = 200


def case_news(file: Path, step: Step, outcome: Outcome) -> CaseEnded | None:
    """A line for any case that fails, and for each official one that is right or timed."""
    if step.kind in ("diagnosis", "note") or step.excuse:
        return None
    for failure in outcome.failures:
        if failure.case:
            message = failure.message.partition("\n")[0][:_MAX_MESSAGE]
            case = format_spec(failure.case)
            return CaseFailed(f"{file}: failed  {case}  [{failure.code}] {message}")
    if step.kind == "timing" and len(outcome.benchmarks) == 1:
        (timed,) = outcome.benchmarks
        return CaseEnded(f"{file}: {timed.mean_us:,.1f} µs  {format_spec(timed.spec)}")
    if step.kind == "public" and step.spec and outcome.passed:
        return CaseEnded(f"{file}: right  {format_spec(step.spec)}")
    return None
