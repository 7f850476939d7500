"""The first steps of a check: saying what cannot run here, and importing the submission."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from popcorn_kit.engine.session import Session
from popcorn_kit.engine.steps import Plan, Step, note
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, distinct, with_secret
from popcorn_kit.model.progress import LongWait

_HARMLESS_BYTES, _HARMLESS_FLOPS = 1 << 20, 1e8


def load(session: Session) -> Plan[bool]:
    """Return whether cases can run."""
    client, warm_up_case = session.client, None
    if client.on_gpu and client.options.build != "exact":  # CUDA's start overlaps the build
        client.worker.send(p.Prepare())
        warm_up_case = _harmless_case(session)
    if obstacle := session.route().obstacle:
        yield note(obstacle, is_official=True)
        if not session.route().can_build:
            return False
        path = session.submission.path
        client.context.progress(LongWait(f"{path}: {obstacle.message} The file is only built."))
    yield note(*session.route().caveats)
    session.announce("building")
    loading = partial(session.load, warm_up_case=warm_up_case)
    maker = None if session.route().why_not_callable else session.sizes.kept.maker
    with maker.meanwhile(partial(_make_ahead, session)) if maker else nullcontext():
        return (yield Step("load", loading, is_official=True)).passed and not obstacle


def _make_ahead(session: Session) -> None:
    """Do the problem's own work while the file builds: first for the public seeds."""
    sizes, fitting = session.sizes, []
    for spec in distinct(session.problem.judged):
        if (case := sizes.measured_apart(spec)) and case.moves_at_most(sizes.gpu_bytes):
            sizes.kept.make_ahead(case)
            fitting.append(case)
    for case in fitting:
        sizes.kept.make_ahead(replace(case, spec=with_secret(case.spec, session.secret)))


def _harmless_case(session: Session) -> Spec | None:
    """A case that is small enough to run beside those of other runs."""
    cases = session.sizes.cases(session.problem.judged) if session.problem.has_contract else ()
    small = (case for case in cases if case.is_within(_HARMLESS_BYTES, _HARMLESS_FLOPS))
    return next((case.spec for case in small), None)
