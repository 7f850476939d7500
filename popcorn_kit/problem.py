"""Finding a problem by its name or its folder."""

from popcorn_kit.source.problem import Problem, find_problem

__all__ = ["Problem", "find_problem"]
