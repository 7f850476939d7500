"""The plan for one variant of a search: the tests, and the edge cases that cost little."""

from collections.abc import Sequence

from popcorn_kit.engine.plans.strict import edge_cases
from popcorn_kit.engine.session import Session
from popcorn_kit.engine.steps import Outcome, Plan, Step
from popcorn_kit.model import protocol as p

_SMALL_BYTES, _SMALL_FLOPS = 256 << 10, 1e7


def variant_steps(session: Session, official_only: bool) -> list[Step]:
    problem, sizes = session.problem, session.sizes
    tests = sizes.fitting(problem.selection or problem.tests, sizes.limit())
    if official_only:
        return [Step("public", p.Official(case.spec), is_official=True) for case in tests]
    edges = (case for _, case in edge_cases(session) if case.legal)
    cases = [*tests, *(case for case in edges if case.is_within(_SMALL_BYTES, _SMALL_FLOPS))]
    return [Step("probe", p.Probe(case.spec)) for case in cases]


def until_not_passed(steps: Sequence[Step]) -> Plan[Outcome | None]:
    """Return the first outcome with a finding other than a warning, if any."""
    for step in steps:
        outcome = yield step
        if any(each.effect != "warn" for each in outcome.findings):
            return outcome
    return None
