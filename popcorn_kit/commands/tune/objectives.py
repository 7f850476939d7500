"""Which cases a search times, and how their times combine into one figure."""

from collections.abc import Sequence

from popcorn_kit.commands.tune.plan import Plan
from popcorn_kit.engine.checks.official import timed_cases
from popcorn_kit.engine.session import Session
from popcorn_kit.errors import KitError
from popcorn_kit.model.cases import Spec, format_spec
from popcorn_kit.model.tuning import Objective
from popcorn_kit.source.problem import Problem


def asked_cases(problem: Problem, plan: Plan) -> list[Spec]:
    """Return the cases that --case and --weighted select. Empty means the board's own score."""
    groups = {"all": problem.benchmarks, "scored": problem.scored}
    default = ["all"] if plan.weighted else []
    specs = (
        spec
        for text in plan.cases or default
        for spec in groups.get(text.strip().lower()) or [problem.case(text)]
    )
    return list({format_spec(spec): spec for spec in specs}.values())


def objective_of(session: Session, asked: Sequence[Spec], plan: Plan) -> Objective:
    if not asked:
        return Objective(tuple(c.spec for c in timed_cases(session)), session.problem.ranking_by)
    for case in map(session.case, asked):
        is_named = case.spec not in session.problem.benchmarks
        if not case.legal:
            legal = session.client.contract.legal
            raise KitError(
                f"The case {format_spec(case.spec)} is not legal. The contract: {legal}."
            )
        if is_named and not session.limit.admits(case):
            raise KitError(
                f"The case {format_spec(case.spec)} is too big here. Name a smaller one."
            )
    cases = session.runnable(asked)
    if not cases:
        raise KitError("None of those cases fits this device. Name a smaller one with --case.")
    weights = size_weights([case.bytes_moved for case in cases]) if plan.weighted else ()
    return Objective(tuple(case.spec for case in cases), "geom", weights, is_chosen=True)


def size_weights(sizes: Sequence[int]) -> tuple[float, ...]:
    """Return CCCL's weights for an importance-ordered axis. Equal sizes share one weight."""
    order = sorted(set(sizes))
    raw = [(1 - 0.4 * 0.0025 ** (order.index(n) / len(order))) / sizes.count(n) for n in sizes]
    return tuple(weight / sum(raw) for weight in raw)
