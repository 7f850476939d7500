"""A problem's contract, with the shapes and dtypes that its code really produces."""

from dataclasses import dataclass

from popcorn_kit.engine.explain.requirements import why_not_callable
from popcorn_kit.engine.worker_client import open_client
from popcorn_kit.model import protocol as p
from popcorn_kit.options import Options
from popcorn_kit.source.problem import Problem


@dataclass(frozen=True)
class Description:
    problem: Problem
    contract: p.Contract
    first_test: p.Described
    cases: tuple[p.CaseInfo, ...]  # the tests, then the benchmarks; empty under an evaluator
    obstacle: str | None = None  # why the first test case could not be generated


def describe(problem: Problem, on: str | None = None) -> Description:
    # A problem with an evaluator comes from upstream, where most input generators need a GPU.
    # Its cases are not listed, since finding a case's size would mean generating its input.
    with open_client(
        problem, Options(device=None if problem.evaluator else "cpu", on=on)
    ) as client:
        if obstacle := why_not_callable(client) if problem.evaluator else None:
            return Description(problem, client.contract, p.Described((), ()), (), obstacle.message)
        shapes = client.query(p.Describe(problem.tests[0], problem.has_contract), p.Described)
        cases = () if problem.evaluator else client.inspect((*problem.tests, *problem.benchmarks))
        return Description(problem, client.contract, shapes, cases)
