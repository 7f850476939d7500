"""A check's coverage in one line."""

from popcorn_kit.model.coverage import (
    ENDED_EARLY,
    NOT_SELECTED,
    TOO_LITTLE_MEMORY,
    TOO_MUCH_WORK,
    Coverage,
    Tally,
)

_REASONS = {
    TOO_MUCH_WORK: "The rest is too much work without a GPU; --full runs it.",
    TOO_LITTLE_MEMORY: "Some need more memory than there is here.",
    NOT_SELECTED: "--case leaves some out.",
    ENDED_EARLY: "The check ended early.",
}


def coverage_line(coverage: Coverage) -> str:
    """A line such as `tests: 5 whole; scored: 1 sampled.`, followed by the reasons for gaps."""
    groups = {
        "tests": coverage.tests,
        "scored": coverage.scored,
        "other cases": coverage.others,
        "strict checks": coverage.strict,
    }
    counts = "; ".join(f"{name}: {_counts(tally)}" for name, tally in groups.items() if tally.total)
    reasons = dict.fromkeys(reason for tally in groups.values() for reason in tally.why)
    why = " ".join(_REASONS.get(reason, f"See [{reason}].") for reason in reasons)
    return f"{counts}. {why}".strip()


def _counts(tally: Tally) -> str:
    counts = {
        "whole": tally.whole,
        "failed": tally.failed,
        "sampled": tally.sampled,
        "not run": tally.not_run,
    }
    return ", ".join(f"{count} {extent}" for extent, count in counts.items() if count)
