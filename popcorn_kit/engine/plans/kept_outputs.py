"""Keeping as many outputs of a scored case as the evaluator's benchmark does."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from popcorn_kit.engine.log import Log
from popcorn_kit.engine.plans.official import SHARE_IF_PARTIAL
from popcorn_kit.engine.session import Session
from popcorn_kit.engine.steps import Outcome, Plan, Step, note
from popcorn_kit.engine.verdict import benchmarks_of
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.coverage import TOO_MUCH_WORK
from popcorn_kit.model.findings import skipped

_FEWEST_CALLS = 3


class Series(NamedTuple):
    spec: Spec
    calls: int


def series_of(session: Session, specs: Sequence[Spec]) -> Plan[list[Series]]:
    problem, found = session.problem, []
    if problem.evaluator and not problem.evaluator.captures_graphs:
        for spec in (each for each in specs if each in problem.scored):
            outcome = yield Step("call", p.CountKeptOutputs(spec))
            found.append(Series(spec, outcome.observation.kept_outputs))
    return [each for each in found if each.calls > 1]


def all_fit(session: Session, series: Sequence[Series]) -> Plan[bool]:
    """Whether each series' calls together are affordable. If not, the log says so."""
    for spec, calls in () if session.client.on_gpu else series:
        if calls * _work_of_call(session, spec) > session.sizes.limit(_FEWEST_CALLS):
            yield Step("whole-series", partial(Outcome, (skipped(TOO_MUCH_WORK, spec),)))
            return False
    return True


def keep(session: Session, series: Sequence[Series], is_partial: bool) -> Plan[bool]:
    """Return whether nothing failed."""
    if is_partial and not session.client.on_gpu:
        series = _shortened(session, series)
    for spec, calls in session.progress("kept outputs", series):
        request, covers = p.KeepOutputs(spec, calls), () if is_partial else (spec,)
        if (yield Step("kept-outputs", request, covers, is_official=True)).failures:
            return False
    return True


def after_timing(
    session: Session, log: Log, series: Sequence[Series], is_partial: bool
) -> Plan[bool]:
    """Keep the outputs where the evaluator has not timed a case, or to say why it rejects one."""
    if failed := log.failed():
        step, outcome = failed[-1]
        is_rejected = outcome.failures[0].code == "evaluator-failed"
        rejected = [each for each in series if is_rejected and each.spec in step.covers]
        if not (yield from keep(session, rejected, is_partial)):
            yield note(explains=outcome.failures)
        return False
    timed = [each.spec for each in benchmarks_of(log) if each.reported]
    return (yield from keep(session, [s for s in series if s.spec not in timed], is_partial))


def _shortened(session: Session, series: Sequence[Series]) -> list[Series]:
    """What a partial check can afford: fewer calls of the small cases, or else of the smallest."""
    sizes, limit = session.sizes, session.sizes.limit(SHARE_IF_PARTIAL)
    by_work = sorted(series, key=lambda each: _work_of_call(session, each.spec))
    small = [each for each in series if sizes.fitting([each.spec], limit)]
    return [
        Series(spec, int(min(calls, max(_FEWEST_CALLS, limit / _work_of_call(session, spec)))))
        for spec, calls in small or by_work[:1]
    ]


def _work_of_call(session: Session, spec: Spec) -> float:
    """With that of making and checking its input."""
    case = session.sizes.case(spec)
    return max(case.work + session.sizes.call_work(case), 1)
