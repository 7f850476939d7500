"""A problem's contract, with the shapes and dtypes that its code really produces."""

import math
from contextlib import ExitStack
from dataclasses import dataclass

from popcorn_kit.engine.route import why_not_callable
from popcorn_kit.engine.sizes import Sizes
from popcorn_kit.engine.worker_client import WorkerClient, open_client
from popcorn_kit.model import protocol as p
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.execbench import LEGAL, Definition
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
    if problem.execbench:
        return _stated(problem, problem.execbench.definition)
    # Upstream's cases can be too large for a CPU, and only generating one tells its size.
    is_upstream = problem.evaluator is not None and not problem.has_contract
    options = Options(device=None if is_upstream else "cpu", on=on)
    with open_client(problem, options, RunContext()) as client, ExitStack() as stack:
        if is_upstream and (obstacle := _obstacle(client, Sizes(client, stack))):
            return Description(problem, client.contract, p.Described((), ()), (), obstacle)
        shapes = client.query(p.Describe(problem.tests[0], problem.has_contract), p.Described)
        specs = (*problem.tests, *problem.benchmarks)
        cases: tuple[p.CaseInfo, ...] = ()
        if problem.has_contract:
            cases = client.query(p.Inspect(specs), p.Inspected).cases
        elif not is_upstream:
            cases = tuple(Sizes(client, stack).cases(specs))
        return Description(problem, client.contract, shapes, cases)


def _stated(problem: Problem, definition: Definition) -> Description:
    """A definition states it all, so none of its code runs."""
    first = definition.workloads[0]
    sizes = definition.sizes(first.axes)
    inputs, outputs = (
        tuple(
            each.dtype + ("" if each.axes is None else str([*each.shape(sizes)])) for each in side
        )
        for side in (definition.inputs, definition.outputs)
    )
    shapes = p.Described(inputs, outputs, (first.rule.rtol, first.rule.atol))
    return Description(problem, p.Contract(math.nan, math.nan, LEGAL, {}, (), {}), shapes, ())


def _obstacle(client: WorkerClient, sizes: Sizes) -> str | None:
    if reason := why_not_callable(client, sizes):
        return reason.message
    is_too_large = sizes.obstacle(client.problem.tests[0], sizes.limit())
    return "Its first test is too large for this device." if is_too_large else None
