"""The plan of `pk diff`. A diagnosis takes the same steps, so that its replay command works."""

import math
from collections.abc import Iterator
from dataclasses import replace

from popcorn_kit.engine.explain.emulation import unchecked_races
from popcorn_kit.engine.log import Log, Scope
from popcorn_kit.engine.plans.large_cases import large_cases
from popcorn_kit.engine.plans.launches import emulated_launches
from popcorn_kit.engine.plans.strict import OUTSIDE, edge_cases, edge_step, series_length
from popcorn_kit.engine.session import Session
from popcorn_kit.engine.steps import Plan, Step, note
from popcorn_kit.errors import KitError
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, distinct
from popcorn_kit.model.findings import OUTSIDE_CONTRACT


def replay_steps(session: Session, spec: Spec) -> Iterator[Step]:
    """Yield the steps for one case lazily: the first measures the work that sizes the second."""
    yield Step("probe", p.Probe(spec, with_map=True), (spec,))
    calls = series_length(session, session.sizes.case(spec))
    yield Step("repeat", p.Repeat(spec, calls, with_map=True))
    yield Step("public", p.Official(spec))


def diff(session: Session, log: Log, spec: Spec | None) -> Plan[None]:
    """Try one case, or else the official and edge cases up to the first that differs."""
    specs = distinct([spec] if spec else session.problem.judged)
    log.scope = Scope(specs)
    session.require_direct_calls()
    is_legal = spec is None or _is_legal(session, spec)
    if not (yield Step("load", session.load)).passed:
        return
    for step in _steps(session, specs, is_named=spec is not None):
        excused = replace(step, trigger=OUTSIDE_CONTRACT, excuse=OUTSIDE)
        if (yield step if is_legal else excused).failures:
            return
    yield from large_cases(session, log, specs, is_official=False)
    yield note(*unchecked_races(session.unchecked))
    if session.emulates and not session.emulated_kernels and spec is None:
        yield note(*emulated_launches(session))


def _steps(session: Session, specs: tuple[Spec, ...], is_named: bool) -> Iterator[Step]:
    first, *others = specs
    replay, work = replay_steps(session, first), math.inf if is_named else session.sizes.limit()
    yield replace(next(replay), work=work)
    for spec in session.progress("comparing", others):
        yield Step("probe", p.Probe(spec, with_map=True), (spec,), work)
    for label, case in session.progress("edge cases", () if is_named else edge_cases(session)):
        if case.legal:
            yield edge_step(session, label, case, with_map=True)
    yield from (replace(step, work=work) for step in replay)


def _is_legal(session: Session, spec: Spec) -> bool:
    """Whether the case is legal. Raise KitError if not even the reference can run it."""
    case = session.named_case(spec)
    if not case.legal and not (case.read_bytes and case.written_bytes > 0):
        raise KitError(f"That case is empty. Legal inputs: {session.client.contract.legal}.")
    if not (case.legal or session.sizes.obstacle(spec)):
        session.client.query(p.Describe(spec), p.Described)
    return case.legal
