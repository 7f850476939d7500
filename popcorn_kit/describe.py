"""A problem's contract, with the shapes and dtypes that its code really produces."""

from dataclasses import dataclass

from popcorn_kit import protocol as p
from popcorn_kit.link import open_link
from popcorn_kit.options import Options
from popcorn_kit.problem import Problem


@dataclass(frozen=True)
class Description:
    problem: Problem
    contract: p.Contract
    first_test: p.Described
    cases: tuple[p.CaseInfo, ...]  # the tests, then the benchmarks


def describe(problem: Problem) -> Description:
    with open_link(problem, Options(device="cpu")) as link:
        shapes = link.query(p.Describe(problem.tests[0]), p.Described)
        cases = link.inspect((*problem.tests, *problem.benchmarks))
        return Description(problem, link.contract, shapes, cases)
