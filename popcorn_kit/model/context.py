"""The live objects that a caller lends to a run. Its flags are in `Options`."""

from collections.abc import Callable
from dataclasses import dataclass

from popcorn_kit.model.host import Checkpoint, Host, WorkerSupply


@dataclass(frozen=True)
class RunContext:
    """How a caller follows a run, cancels it, and supplies its workers."""

    progress: Callable[[str], None] = lambda message: None
    checkpoint: Checkpoint = lambda: None  # called during waits; raises to cancel the run
    spares: WorkerSupply | None = None  # workers that were started ahead of time
    host: Host | None = None  # which of the target's hosts to use; None is its first
