"""A problem's contract, with the shapes and dtypes that its code really produces."""

from dataclasses import dataclass

from popcorn_kit import protocol as p
from popcorn_kit.hardware import find_obstacle
from popcorn_kit.link import open_link
from popcorn_kit.options import Options
from popcorn_kit.problem import Problem


@dataclass(frozen=True)
class Description:
    problem: Problem
    contract: p.Contract
    first_test: p.Described
    cases: tuple[p.CaseInfo, ...]  # the tests, then the benchmarks; none under an evaluator
    obstacle: str | None = None  # why the first test could not be made


def describe(problem: Problem, on: str | None = None) -> Description:
    # Most of upstream's generators need a GPU, and each case would have to be made to size it.
    with open_link(problem, Options(device=None if problem.evaluator else "cpu", on=on)) as link:
        if obstacle := find_obstacle(link) if problem.evaluator else None:
            return Description(problem, link.contract, p.Described((), ()), (), obstacle.message)
        shapes = link.query(p.Describe(problem.tests[0], problem.has_contract), p.Described)
        cases = () if problem.evaluator else link.inspect((*problem.tests, *problem.benchmarks))
        return Description(problem, link.contract, shapes, cases)
