"""Comparing a board on the server with the kit's own problem for it."""

from collections.abc import Iterable, Mapping
from typing import Any

from popcorn_kit.leaderboard.replies import Board, Task
from popcorn_kit.model.cases import Spec, format_spec
from popcorn_kit.source.problem import Problem
from popcorn_kit.source.problem.folders import effective_ranking
from popcorn_kit.source.problem.revisions import code_digest


def as_problem(board: Board) -> Problem:
    """A Problem with only the board's cases and scoring. It has no files, so it cannot be run."""
    tests, benchmarks = (
        tuple(map(_spec, each)) for each in (board.task.tests, board.task.benchmarks)
    )
    evaluator = board.task.files.get(str(board.task.config.get("main")), "")
    ranking_by = effective_ranking(board.task.ranking_by, evaluator.encode())
    return Problem(board.name, board.name, board.gpu_types, "", {}, tests, benchmarks, ranking_by)


def drift(problem: Problem, board: Board) -> list[str]:
    """A description of each difference between how the board and the problem judge a file."""
    if board.ranking_by is None:
        return []
    return [
        *_changed_files(problem, board.task),
        *_changed_settings(problem, board.task),
        *_changed_cases(problem, as_problem(board)),
    ]


def _changed_files(problem: Problem, task: Task) -> list[str]:
    if problem.is_stand_in:
        # The kit's problem is a rewrite, so compare with the upstream code that it follows.
        known, which = problem.upstream_files, "the one that the kit's problem was written for"
    else:
        known = {name: code_digest(name, path.read_bytes()) for name, path in problem.files.items()}
        which = "the kit's copy"
    live = {name: code_digest(name, text.encode()) for name, text in task.harness.items()}
    return [
        f"the board's {name} (digest {digest}) is not {which}"
        if name in known
        else f"only the board has the file {name}"
        for name, digest in live.items()
        if known and digest != known.get(name)
    ]


def _changed_settings(problem: Problem, task: Task) -> list[str]:
    sides: dict[str, tuple[object, object]] = {
        "test_timeout": (problem.test_timeout, task.test_timeout)
    }
    if evaluator := problem.evaluator:
        sides |= {
            "benchmark_timeout": (evaluator.timeouts["benchmark"], task.benchmark_timeout),
            "ranked_timeout": (evaluator.timeouts["leaderboard"], task.ranked_timeout),
            "evaluator": (evaluator.main, task.config.get("main")),
            "seed": (evaluator.seed, task.seed),
        }
    return [
        f"the board's {name} is {theirs}, and the kit's {ours}"
        for name, (ours, theirs) in sides.items()
        if ours != theirs
    ]


def _changed_cases(problem: Problem, live: Problem) -> list[str]:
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
