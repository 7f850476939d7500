"""Adding the emulator's findings to a run on a GPU."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from popcorn_kit.engine.log import Log
from popcorn_kit.engine.runner import run_plan
from popcorn_kit.engine.session import Session, open_session
from popcorn_kit.engine.steps import Plan, StoppedError
from popcorn_kit.errors import KitError
from popcorn_kit.model.findings import Finding

T = TypeVar("T")


def emulate(log: Log, plan: Callable[[Session], Plan[T]], if_stopped: str) -> T | None:
    """Run a plan in a worker that sees no GPU. If it is stopped, log a warning and return None."""
    try:
        with open_session(log.submission, log.options.for_emulator, log.context) as session:
            session.require_direct_calls()
            session.load()
            return run_plan(plan(session), session, log.scratch())
    except StoppedError as stop:
        reason = stop.findings[0]
    except KitError as error:
        reason = Finding("check-skipped", str(error))
    message = f"{if_stopped} {reason.message}"
    log.note(replace(reason, code="check-skipped", message=message, effect="warn"))
    return None
