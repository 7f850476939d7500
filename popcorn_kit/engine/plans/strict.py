"""The checks that the server does not make."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate

from popcorn_kit.engine.log import Log
from popcorn_kit.engine.plans.launches import below_floor, traces
from popcorn_kit.engine.plans.nearby import nearby
from popcorn_kit.engine.session import Session
from popcorn_kit.engine.steps import Kind, Outcome, Plan, Step, note
from popcorn_kit.engine.verdict import benchmarks_of, differences_of
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, distinct_shapes
from popcorn_kit.model.coverage import TOO_MUCH_WORK
from popcorn_kit.model.findings import OUTSIDE_CONTRACT, UNSCORED, Finding, skipped

_MIN_CALLS, MAX_CALLS = 3, 100  # a long series has three inputs
SERIES_WORK = 5e8  # for a long series of calls without a GPU
SERIES_BYTES = 400e9  # the same on a GPU
_UNKNOWN_PROBLEM_SHARE = 0.01  # of those bytes: upstream's scored cases can be many and slow
_GUARDING_WORK, _GUARDING_WORK_PER_BYTE = 2e6, 1  # around each call
_SHARE = 1 / 6  # of a case's work, since an official case gets up to four more calls here
_EDGE_SHARE = 1 / 4  # the same for an edge case, which gets two
_PROBE_SHARE = 1 / 30  # the same for a probe beside a repeat
_PROBE_BYTES = 8 << 20  # on a GPU, a case that moves more is large
_ALL_TESTS_SHARE = 1 / 6  # in a partial check: for all test cases together
# In a partial check: for all edge cases together, and for each once they have used that.
_ALL_EDGES_SHARE, _LATE_EDGE_SHARE = 1 / 2, 1 / 20
_NEAR_TOLERANCE = 0.5
OUTSIDE = "This input lies outside the contract."  # submissions specialise on purpose


def kinds(session: Session) -> tuple[Kind, ...]:
    """Those that apply to this problem and this device."""
    has_edges = any(specs for label, specs in _edge_groups(session).items() if label != UNSCORED)
    applies: dict[Kind, bool] = {"edge": has_edges, "trace": session.client.on_gpu}
    return ("probe", "repeat", *(kind for kind in applies if applies[kind]))


def left_out(session: Session, reason: Finding) -> Plan[None]:
    message = f"The strict checks were left out. {reason.message}"
    outcome = Outcome((replace(reason, code="check-skipped", message=message),))
    for kind in kinds(session):
        yield Step(kind, lambda: outcome)


def checks(session: Session, log: Log, whole: Sequence[Spec], is_partial: bool) -> Plan[None]:
    """`whole` has the official cases that can run here. Unless `is_partial`, that is all."""
    sizes = session.sizes
    cases, edges = sizes.fitting(whole, sizes.limit(_SHARE)), edge_cases(session)
    if is_partial and not session.client.on_gpu:
        cases = _within(session, cases, sizes.limit(_ALL_TESTS_SHARE))
    legal = [(label, case) for label, case in edges if case.legal]
    if session.client.on_gpu:
        yield note(*below_floor(session, benchmarks_of(log)))
        yield from traces(session, log, [case.spec for case in (*cases, *(c for _, c in legal))])
    # A kernel that fails on an official case would fail all the rest for the same reason.
    steps = _probes_and_repeats(session, cases)
    # No limit on work may spare a case them before a pass.
    if not (is_partial or session.client.on_gpu or math.isinf(sizes.limit())):
        heavy = (case.spec for case in sizes.fitting(whole, math.inf) if case not in cases)
        steps += [Step("repeat", _on_large_case(session, p.Repeat(spec, 2))) for spec in heavy]
        steps = [replace(step, covers=(step.spec,)) for step in steps if step.spec]
    for step in session.progress("strict checks", steps):
        if (yield replace(step, work=2 * sizes.limit())).failures:
            return
    if not (yield from _at_least_once(session, log, whole)):
        return
    yield from _sweep(session, legal, sizes.limit(_ALL_EDGES_SHARE) if is_partial else math.inf)
    if log.failed():
        return
    yield note(*_near_tolerance(log))
    if session.problem.has_contract:
        yield from _outside_contract(session, [case.spec for _, case in edges if not case.legal])
    elif not session.problem.selection:
        yield from nearby(session, cases)


def _at_least_once(session: Session, log: Log, whole: Sequence[Spec]) -> Plan[bool]:
    """Run on the smallest case each kind that has not run yet. Return whether none failed."""
    sizes = session.sizes
    by_size = sorted(sizes.cases(whole), key=lambda c: (c.work + sizes.call_work(c), c.bytes_moved))
    requests: dict[Kind, Callable[[Spec], object]] = {
        "probe": p.Probe,
        "repeat": lambda spec: p.Repeat(spec, 2),
    }
    for kind, request in requests.items():
        for case in by_size:
            if (
                not log.has_passed(kind)
                and (yield Step(kind, request(case.spec), work=2 * sizes.limit())).failures
            ):
                return False
    return True


def _within(session: Session, cases: Sequence[p.CaseInfo], budget: float) -> list[p.CaseInfo]:
    """The scored cases, and as many of the smallest others as the budget allows."""
    scored, sizes = session.problem.scored, session.sizes

    def work(case: p.CaseInfo) -> float:
        return case.work + sizes.call_work(case)

    others = sorted((case for case in cases if case.spec not in scored), key=work)
    totals = zip(others, accumulate(map(work, others)), strict=True)
    left_out = [case for case, total in totals if total > budget]
    return [case for case in cases if case not in left_out]


def _probes_and_repeats(session: Session, cases: Sequence[p.CaseInfo]) -> list[Step]:
    """A large case that gets a repeat has no probe of its own."""
    sizes, repeats = session.sizes, _repeats(session, cases)
    if session.client.on_gpu:
        small = [case.spec for case in cases if case.moves_at_most(_PROBE_BYTES)]
    else:
        fitting = sizes.fitting([case.spec for case in cases], sizes.limit(_PROBE_SHARE))
        small = [case.spec for case in fitting]
    large = [each.spec for each in repeats if each.spec not in small]
    repeats = [_on_large_case(session, each) if each.spec in large else each for each in repeats]
    probes = [Step("probe", p.Probe(case.spec)) for case in cases if case.spec not in large]
    return probes + [Step("repeat", each) for each in repeats]


def _on_large_case(session: Session, repeat: p.Repeat) -> p.Repeat:
    """The repeat with the probe's calls. Without a GPU its own two poisons must do.

    But only a probe finds the inputs that a SOL-ExecBench solution does not read.
    """
    return replace(repeat, includes_probe=session.client.on_gpu or bool(session.problem.execbench))


def _repeats(session: Session, cases: Sequence[p.CaseInfo]) -> list[p.Repeat]:
    """A long series on the first and the timed cases, and new values once on every other."""
    timed = [case for case in cases if case.spec in session.problem.timed] or cases[-1:]
    # A race shows at once in the emulator, so more calls there would only repeat the first.
    long = [*cases[:1], *(case for case in timed if case != cases[0] and not session.emulates)]
    requests = [p.Repeat(case.spec, series_length(session, case, len(long))) for case in long]
    shapes = distinct_shapes([*(each.spec for each in requests), *(case.spec for case in cases)])
    return requests + [p.Repeat(s, 2) for s in shapes if all(s != each.spec for each in requests)]


def series_length(session: Session, case: p.CaseInfo, sharing: int = 1) -> int:
    """The calls of a long series, one of `sharing`."""
    has_contract = session.problem.has_contract
    if session.client.on_gpu:
        calls = (
            SERIES_BYTES
            * (1 if has_contract else _UNKNOWN_PROBLEM_SHARE)
            / max(case.bytes_moved, 1)
        )
    else:
        guarding = _GUARDING_WORK + _GUARDING_WORK_PER_BYTE * case.bytes_moved
        calls = SERIES_WORK / (session.sizes.call_work(case) + guarding)
    if session.problem.execbench:  # each of its many workloads has had ten rounds
        calls = min(calls, MAX_CALLS)
    return max(_MIN_CALLS, min(math.floor(calls / (1 if has_contract else sharing)), MAX_CALLS))


def edge_cases(session: Session) -> list[tuple[str, p.CaseInfo]]:
    """The edge cases with their labels, in a fixed order that mixes the sizes."""
    labelled = [(label, spec) for label, specs in _edge_groups(session).items() for spec in specs]
    random.Random(0).shuffle(labelled)
    cases = session.sizes.cases([spec for _, spec in labelled], session.sizes.limit(_EDGE_SHARE))
    return [(label, case) for (label, _), case in zip(labelled, cases, strict=True)]


def _edge_groups(session: Session) -> dict[str, tuple[Spec, ...]]:
    if session.problem.selection:
        return {}
    return {**session.client.contract.edge_cases, UNSCORED: session.problem.unscored}


def edge_step(
    session: Session,
    label: str,
    case: p.CaseInfo,
    share: float = _EDGE_SHARE,
    with_map: bool = False,
) -> Step:
    spec, work = case.spec, session.sizes.limit(share)
    if session.sizes.call_work(case) > work:  # going by smaller cases, it would be cut short
        return Step("edge", lambda: Outcome((skipped(TOO_MUCH_WORK, spec),)), (spec,))
    return Step("edge", p.Probe(spec, with_map), (spec,), work, trigger=label)


def _sweep(session: Session, cases: Sequence[tuple[str, p.CaseInfo]], budget: float) -> Plan[None]:
    """Probe the edge cases. After `budget`, only small ones run. A failure ends its group."""
    sizes, failed, spent = session.sizes, set(), 0.0
    for label, case in session.progress("edge cases", cases):
        if label in failed:
            continue
        share = _EDGE_SHARE if spent < budget else _LATE_EDGE_SHARE
        outcome = yield edge_step(session, label, case, share)
        spent += _work_of_two_calls(case, outcome)
        may_repeat = label == UNSCORED and outcome.passed
        if may_repeat and sizes.fitting([case.spec], sizes.limit(share / 2)):
            repeat = p.Repeat(case.spec, 2)
            outcome = yield Step("repeat", repeat, work=sizes.limit(), trigger=label)
            spent += case.work + _work_of_two_calls(case, outcome)
        if outcome.failures and not session.is_sound:
            return
        if outcome.failures:
            failed.add(label)


def _work_of_two_calls(case: p.CaseInfo, outcome: Outcome) -> float:
    return 0 if outcome.obstacle else case.work + 2 * outcome.observation.emulation.work


def _outside_contract(session: Session, specs: Sequence[Spec]) -> Plan[None]:
    work = session.sizes.limit(_SHARE)
    for spec in specs:
        step = Step("edge", p.Probe(spec), work=work, trigger=OUTSIDE_CONTRACT, excuse=OUTSIDE)
        if (yield step).failures and not session.is_sound:
            return


def _near_tolerance(log: Log) -> list[Finding]:
    used = max((each.tolerance_used for each in differences_of(log)), default=0)
    if not used > _NEAR_TOLERANCE:
        return []
    message = f"The result uses {used:.0%} of the tolerance. Check its constants and its precision."
    return [Finding("near-tolerance", message, "warn")]
