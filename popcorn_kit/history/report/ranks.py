"""Ranks in which scores that cannot be told apart are tied."""

import math
from collections.abc import Sequence

from popcorn_kit.model.result import Result

# One slow sample can make the error huge, which must not tie files that clearly differ.
_WIDEST_TIE = 0.01


def relative_error(result: Result) -> float:
    """The standard error of the score, as a share of it."""
    scored = [each for each in result.benchmarks if each.scored]
    errors = [each.error_us / each.mean_us for each in scored]
    return math.hypot(*errors) / len(errors) if errors else 0


def tied_ranks(scores: Sequence[tuple[float, float]]) -> list[int]:
    """Rank (score, relative error) pairs that are sorted by rising score.

    A score ties with a group if it is within the noise of the group's first score.
    """
    ranks: list[int] = []
    first = 0
    for index, (score, error) in enumerate(scores):
        lead, lead_error = scores[first]
        if score / lead - 1 > min(2 * math.hypot(error, lead_error), _WIDEST_TIE):
            first = index
        ranks.append(first + 1)
    return ranks
