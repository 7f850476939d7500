"""A problem's contract, with the shapes and dtypes that its code really produces."""

from dataclasses import dataclass

from popcorn_kit.engine.explain.requirements import why_not_callable
from popcorn_kit.engine.worker_client import WorkerClient, open_client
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
    # Upstream's cases can be too large for a CPU, and only generating one tells its size.
    is_upstreams = problem.evaluator is not None and not problem.has_contract
    with open_client(problem, Options(device=None if is_upstreams else "cpu", on=on)) as client:
        if is_upstreams and (obstacle := _obstacle(client)):
            return Description(problem, client.contract, p.Described((), ()), (), obstacle)
        shapes = client.query(p.Describe(problem.tests[0], problem.has_contract), p.Described)
        cases = () if is_upstreams else client.inspect((*problem.tests, *problem.benchmarks))
        return Description(problem, client.contract, shapes, cases)


def _obstacle(client: WorkerClient) -> str | None:
    spec = client.problem.tests[0]

    def is_too_big() -> bool:
        return not (
            client.on_gpu or client.inspect([spec])[0].moves_at_most(p.UNKNOWN_ON_CPU_BYTES)
        )

    if reason := why_not_callable(client, lambda: None if is_too_big() else spec):
        return reason.message
    return "Its first test is too big for the CPU." if is_too_big() else None
