"""The first steps of a check: saying what cannot run here, and importing the submission."""

from functools import partial

from popcorn_kit.engine.session import Session
from popcorn_kit.engine.steps import Plan, Step, note
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec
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
    return (yield Step("load", loading, is_official=True)).passed and not obstacle


def _harmless_case(session: Session) -> Spec | None:
    """A case that is small enough to run beside those of other runs."""
    cases = session.sizes.cases(session.problem.judged) if session.problem.has_contract else ()
    small = (case for case in cases if case.is_within(_HARMLESS_BYTES, _HARMLESS_FLOPS))
    return next((case.spec for case in small), None)
