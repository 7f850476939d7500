"""Which cases a search times, and how their times combine into one figure."""

from collections.abc import Sequence
from dataclasses import replace

from popcorn_kit.engine.session import Session
from popcorn_kit.engine.timing.samples import timeable, timed_cases
from popcorn_kit.engine.tuning.search_plan import SearchPlan
from popcorn_kit.errors import KitError
from popcorn_kit.model.cases import Spec, distinct
from popcorn_kit.model.tuning import Objective
from popcorn_kit.source.problem import Problem
from popcorn_kit.source.submission import Submission


def asked_cases(problem: Problem, plan: SearchPlan) -> tuple[Spec, ...]:
    """Return the cases that --case and --weighted select. Empty means the board's own score."""

    def cases_of(text: str) -> Sequence[Spec]:
        matching = problem.matching(text)
        benchmarks = [spec for spec in matching if spec in problem.benchmarks]
        return benchmarks or matching or [problem.case(text)]

    default = ["all"] if plan.weighted else []
    return distinct(spec for text in plan.cases or default for spec in cases_of(text))


def selecting(submission: Submission, plan: SearchPlan) -> Submission:
    """Return the submission, limited to the cases that --case names, unless that says `all`."""
    if not plan.cases or "all" in (text.strip().lower() for text in plan.cases):
        return submission
    problem = replace(submission.problem, selection=asked_cases(submission.problem, plan))
    return replace(submission, problem=problem)


def objective_of(session: Session, asked: Sequence[Spec], plan: SearchPlan) -> Objective:
    if not asked:
        return Objective(tuple(c.spec for c in timed_cases(session)), session.problem.ranking_by)
    cases = timeable(session, asked)
    if not cases:
        raise KitError("None of those cases fits this device. Name a smaller one with --case.")
    weights = size_weights([case.bytes_moved for case in cases]) if plan.weighted else ()
    return Objective(tuple(case.spec for case in cases), "geom", weights, is_chosen=True)


def size_weights(sizes: Sequence[int]) -> tuple[float, ...]:
    """Return CCCL's weights for an importance-ordered axis. Equal sizes share one weight."""
    order = sorted(set(sizes))
    raw = [(1 - 0.4 * 0.0025 ** (order.index(n) / len(order))) / sizes.count(n) for n in sizes]
    return tuple(weight / sum(raw) for weight in raw)
