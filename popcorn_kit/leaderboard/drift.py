"""Comparing a board on the server with the kit's own problem for it."""

from collections.abc import Iterable, Mapping
from typing import Any

from popcorn_kit.leaderboard.replies import Board
from popcorn_kit.model.cases import Spec, format_spec
from popcorn_kit.source.problem import Problem


def as_problem(board: Board) -> Problem:
    """A Problem with only the board's cases and scoring. It has no files, so it cannot be run."""
    tests, benchmarks = (
        tuple(map(_spec, each)) for each in (board.task.tests, board.task.benchmarks)
    )
    ranking_by = board.task.ranking_by
    return Problem(board.name, board.name, board.gpu_types, "", {}, tests, benchmarks, ranking_by)


def drift(problem: Problem, board: Board) -> list[str]:
    """A description of each difference between the board's cases or scoring and the problem's."""
    if board.ranking_by is None:
        return []
    live = as_problem(board)
    found = []
    sides = {
        "test": (problem.tests, live.tests),
        "benchmark": (problem.benchmarks, live.benchmarks),
    }
    for kind, (ours, theirs) in sides.items():
        found += [f"only the board has the {kind} {each}" for each in _lacking(theirs, ours)]
        found += [f"only the kit has the {kind} {each}" for each in _lacking(ours, theirs)]
    if live.ranking_by != problem.ranking_by:
        found.append(f"the board ranks by {live.ranking_by}, and the kit by {problem.ranking_by}")
    elif live.ranking_by == "last" and live.scored != problem.scored:
        found += [f"the board scores {format_spec(each)}" for each in live.scored]
    return found


def _lacking(cases: Iterable[Spec], others: tuple[Spec, ...]) -> list[str]:
    """The cases missing from `others`, compared as mappings since the server reorders keys."""
    return [format_spec(case) for case in cases if case not in others]


def _spec(case: Mapping[str, Any]) -> Spec:
    return {key: value if type(value) is int else str(value) for key, value in case.items()}
