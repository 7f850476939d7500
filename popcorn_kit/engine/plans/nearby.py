"""Seeds and sizes near the official ones, for a problem whose contract is unknown.

A case is assumed to be legal if the reference accepts it, so a failure on one is only a warning.
"""

from collections.abc import Sequence

from popcorn_kit.engine.session import Session
from popcorn_kit.engine.steps import Plan, Step
from popcorn_kit.engine.worker_client import EarlyEndError
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, distinct, with_seed_step, without_seed

_MAX_CASES = 8  # of each kind, since each new size may compile
_CALL_SECONDS = 30
_LARGE_BYTES = 64 << 20
_SHARE = 0.05  # of a case's work
_NOTE = "The reference accepts this case, but no official one is like it, so it may not be legal."


def nearby(session: Session, official: Sequence[p.CaseInfo]) -> Plan[None]:
    """Probe nearby seeds and then nearby sizes, each up to the first failure."""
    client, problem, work = session.client, session.problem, session.sizes.limit(_SHARE)
    bases = session.sizes.fitting([case.spec for case in official], work / 2) or official[:1]
    timeout, client.timeout = client.timeout, min(client.timeout, _CALL_SECONDS)
    try:
        for label, specs in nearby_cases(bases, official).items():
            new = [s for s in specs if s not in (*problem.tests, *problem.benchmarks)]
            for spec in session.progress("nearby cases", new[:_MAX_CASES]):
                step = Step("nearby", p.Probe(spec), (spec,), work, trigger=label, excuse=_NOTE)
                if _reference_accepts(session, spec, work) and (yield step).failures:
                    break
    except EarlyEndError:  # the problem's own code has crashed on a size
        return
    finally:
        client.timeout = timeout


def nearby_cases(
    cases: Sequence[p.CaseInfo], official: Sequence[p.CaseInfo]
) -> dict[str, tuple[Spec, ...]]:
    """Variations of the smallest case, and of the largest that is still quick, by their kind."""
    by_size = sorted(cases, key=lambda case: case.bytes_moved)
    quick = [case for case in by_size if case.bytes_moved <= _LARGE_BYTES]
    bases = [case.spec for case in (*by_size[:1], *quick[-1:])]
    known = [without_seed(case.spec) for case in official]
    sizes = (
        {**base, key: value + step}
        for step in (1, -1)
        for base in bases
        for key, value in without_seed(base).items()
        if isinstance(value, int) and value + step > 0
    )
    return {
        "a nearby seed": distinct(with_seed_step(base, 1) for base in bases if "seed" in base),
        "a nearby size": distinct(spec for spec in sizes if without_seed(spec) not in known),
    }


def _reference_accepts(session: Session, spec: Spec, work: float) -> bool:
    cases = session.sizes.fitting([spec], work)
    if not (cases and cases[0].legal):
        return False
    client, request = session.client, p.Describe(spec, checks_reference=True)
    if client.recent.get(request):
        return True
    if not isinstance(reply := client.ask(request), p.Fault):
        client.recent.keep(request, reply)
    return not isinstance(reply, p.Fault)
