"""Loading problems: the built-in ones, upstream's folders and KernelBench's files."""

from popcorn_kit.source.problem.definition import Evaluator, Problem
from popcorn_kit.source.problem.folders import MODULES, built_in_problems, load_problem
from popcorn_kit.source.problem.names import (
    find_problem,
    known_names,
    problem_at,
    problem_named,
    problem_of_board,
    problem_of_folder,
)

__all__ = [
    "MODULES",
    "Evaluator",
    "Problem",
    "built_in_problems",
    "find_problem",
    "known_names",
    "load_problem",
    "problem_at",
    "problem_named",
    "problem_of_board",
    "problem_of_folder",
]
