"""The plan of a check: the official cases, their timing, the strict checks, then large cases."""

from collections.abc import Callable
from typing import TypeAlias

from popcorn_kit.engine.explain.emulation import unchecked_races
from popcorn_kit.engine.log import Log, Scope
from popcorn_kit.engine.plans import kept_outputs, official, strict
from popcorn_kit.engine.plans.audit import quick_audit
from popcorn_kit.engine.plans.diagnosis import diagnose
from popcorn_kit.engine.plans.large_cases import large_cases, unscored_cases
from popcorn_kit.engine.plans.launches import emulated_launches
from popcorn_kit.engine.plans.loading import load
from popcorn_kit.engine.plans.phases import phases, why_direct_call_fails
from popcorn_kit.engine.plans.scouting import Scouting
from popcorn_kit.engine.session import Session
from popcorn_kit.engine.steps import Plan, note
from popcorn_kit.model.cases import distinct

# Times the submission, and returns whether all its timed calls were right.
Timer: TypeAlias = Callable[[Session, Log], Plan[bool]]


def check(session: Session, log: Log, timer: Timer | None, narrows: bool) -> Plan[None]:
    """Check a submission. With `narrows`, failures are shrunk and confirmed in a new process."""
    log.scope = Scope(distinct(session.problem.judged), strict.kinds(session))
    if not (yield from load(session)):
        return
    if not (narrows and _may_scout(session)):
        yield from _cases(session, log, timer)
    elif (yield from (scouting := Scouting(session, log)).go_ahead()):
        yield from _cases(session, log, timer)
        yield from scouting.conclude()
    if narrows:
        yield from diagnose(session, log)


def _may_scout(session: Session) -> bool:
    is_cold = session.client.options.build == "exact"
    return not (is_cold or session.problem.selection or session.route().why_not_callable)


def _cases(session: Session, log: Log, timer: Timer | None) -> Plan[None]:
    route, problem = session.route(), session.problem
    reason = route.why_not_callable
    if route.runs_phases:
        ended = yield from phases(session, is_timed=timer is not None)
        if ended.failures or (ended.obstacle and reason):
            return
        reason = reason or (yield from why_direct_call_fails(session, log))
    if reason:
        # The timer makes no call here, but a search learns its cases through it.
        if timer and route.why_not_callable:
            yield from timer(session, log)
        yield from strict.left_out(session, reason)
        return
    # If this machine cannot run the phases, the kit's own calls may still find a failure.
    asked = [spec for spec in distinct(problem.judged) if not log.has_passed("secret", spec)]
    if (whole := (yield from official.public_cases(session, asked))) is None:
        return
    large = [spec for spec in asked if spec not in whole]
    series = yield from kept_outputs.series_of(session, whole)
    is_partial = bool(large) or not (yield from kept_outputs.all_fit(session, series))
    # On a GPU the evaluator's timed calls keep their outputs themselves.
    is_timed_first = timer is not None and session.client.on_gpu
    if not is_timed_first and not (yield from kept_outputs.keep(session, series, is_partial)):
        return
    if timer:
        has_passed = yield from timer(session, log)
        if is_timed_first:
            has_passed &= yield from kept_outputs.after_timing(session, log, series, is_partial)
        if not has_passed:
            return
    if not (yield from official.secret_cases(session, whole, is_partial)):
        return
    whole = [spec for spec in distinct(problem.judged) if spec not in large]
    yield from strict.checks(session, log, whole, is_partial)
    yield from large_cases(session, log, large)
    if not log.failed():
        yield from unscored_cases(session, log)
    yield note(*unchecked_races(session.unchecked))
    if session.emulates and not log.failed():
        yield note(*emulated_launches(session), is_official=True)
    if not log.failed():
        yield from quick_audit(session)
