"""What can be checked of a case that is too large to run whole without a GPU."""

from collections.abc import Sequence

from popcorn_kit.engine.coverage import extent_of
from popcorn_kit.engine.log import Log
from popcorn_kit.engine.session import Session
from popcorn_kit.engine.sizes import default_limit
from popcorn_kit.engine.steps import Plan, Step
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, distinct_shapes
from popcorn_kit.model.coverage import TOO_LITTLE_MEMORY, TOO_MUCH_WORK
from popcorn_kit.model.findings import UNSCORED

_BATCH_KEYS = ("batch", "batch_size", "batchsize", "bs", "b")
_SMALLER_BATCHES = (4, 2, 1)
_SMALLER_BATCH_SHARE = 1 / 3  # of a case's work
_MAY_NOT_BE_LEGAL = "No official case has this batch size, so it may not be legal."


def large_cases(
    session: Session, log: Log, specs: Sequence[Spec], is_official: bool = True
) -> Plan[None]:
    specs = _too_large(session, log, specs)
    smaller = distinct_shapes(filter(None, (_with_smaller_batch(session, spec) for spec in specs)))
    excuse = "" if session.problem.has_contract else _MAY_NOT_BE_LEGAL
    work = default_limit(_SMALLER_BATCH_SHARE)
    for spec in session.progress("smaller batches", smaller):
        request, trigger = p.Official(spec), "a smaller batch"
        step = Step("smaller-batch", request, (spec,), work, trigger=trigger, excuse=excuse)
        if (yield step).failures and not excuse:
            return
    # Cases with real inputs go first, since the problem's code may cache placeholder inputs.
    samples = [p.Sample(spec, not session.sizes.obstacle(spec, default_limit())) for spec in specs]
    official = (*session.problem.tests, *session.problem.scored) if is_official else ()
    for sample in session.progress("sampling", sorted(samples, key=lambda s: not s.has_values)):
        if (
            yield Step("sample", sample, (sample.spec,), is_official=sample.spec in official)
        ).failures:
            return


def unscored_cases(session: Session, log: Log) -> Plan[None]:
    """Sample the unscored benchmark cases. They do not affect the rank, so placeholders suffice."""
    for spec in session.progress("sampling", _too_large(session, log, session.problem.unscored)):
        if (yield Step("sample", p.Sample(spec, False), (spec,), trigger=UNSCORED)).failures:
            return


def _too_large(session: Session, log: Log, specs: Sequence[Spec]) -> list[Spec]:
    reasons = () if session.client.on_gpu else (TOO_MUCH_WORK, TOO_LITTLE_MEMORY)
    return [spec for spec in specs if extent_of(log, spec).reason in reasons]


def _with_smaller_batch(session: Session, spec: Spec) -> Spec | None:
    """The case with the largest of a few batch sizes that is likely to fit."""
    key = next((key for key in spec if key.lower() in _BATCH_KEYS), None)
    if key is None or not isinstance(batch := spec[key], int):
        return None
    case = session.sizes.case(spec)
    work, limit = max(case.work, session.sizes.call_work(case)), default_limit(_SMALLER_BATCH_SHARE)
    for size in _SMALLER_BATCHES:
        if size < batch and batch % size == 0 and work * size / batch <= limit:
            smaller = {**spec, key: size}
            if session.sizes.case(smaller).legal:
                return smaller
    return None
