"""Adding the emulator's findings to a run on a GPU."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from popcorn_kit.engine.result_builder import ResultBuilder
from popcorn_kit.engine.session import Session, StoppedError, open_session
from popcorn_kit.errors import KitError
from popcorn_kit.model.findings import Finding

T = TypeVar("T")


def emulate(builder: ResultBuilder, work: Callable[[Session], T], if_stopped: str) -> T | None:
    """Do `work` in a worker that sees no GPU. What stops it is a warning, and costs no result."""
    try:
        with open_session(builder.submission, builder.options.for_emulator) as session:
            session.require_direct_calls()
            session.load()
            return work(session)
    except StoppedError as stop:
        reason = stop.findings[0]
    except KitError as error:
        reason = Finding("check-skipped", str(error))
    message = f"{if_stopped} {reason.message}"
    builder.add([replace(reason, code="check-skipped", message=message, effect="warn")])
    return None
