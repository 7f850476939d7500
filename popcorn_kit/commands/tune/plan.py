"""What a search is asked to do, and how many workers this machine can give it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from popcorn_kit.base.cuda.machine import Machine, this_machine
from popcorn_kit.commands.compare import require_rounds
from popcorn_kit.errors import KitError
from popcorn_kit.model.result import Environment
from popcorn_kit.options import DEFAULT_BUDGET, DEFAULT_ROUNDS

MAX_JOBS = 64
# Larger batches leave a guided search fewer rounds of advice.
_DEFAULT_JOBS = 16
# For each worker: a compiler on torch's headers; a CUDA context, with as much again for the cases.
_HOST_BYTES, _GPU_BYTES = 2 << 30, 3 << 30


@dataclass(frozen=True)
class Plan:
    budget: float = DEFAULT_BUDGET  # seconds for the search, without the base and the final
    trials: int | None = None
    jobs: int | None = None
    cases: Sequence[str] = ()  # as for `pk diff`, or `all`. Default: the board's
    weighted: bool = False
    rounds: int = DEFAULT_ROUNDS  # of the final
    official_only: bool = False
    seed: int = 0
    heatmap: Sequence[str] = ()
    has_final: bool = True  # without one there are times, but no winner

    def __post_init__(self) -> None:
        if not 0 < self.budget < math.inf:
            raise KitError(f"--budget must be a positive number of seconds, not {self.budget:g}.")
        if self.trials is not None and self.trials < 1:
            raise KitError(f"--trials must be at least 1, not {self.trials}.")
        if self.jobs is not None and not 1 <= self.jobs <= MAX_JOBS:
            raise KitError(f"--jobs must be from 1 to {MAX_JOBS}, not {self.jobs}.")
        require_rounds(self.rounds)

    def jobs_on(self, here: Environment, machine: Machine | None = None, sharing: int = 1) -> int:
        """For one of `sharing` devices on that machine."""
        machine = machine or this_machine()
        by_host = min(machine.cores, machine.memory_bytes // _HOST_BYTES) // sharing
        limits = [_DEFAULT_JOBS, by_host]
        limits += [here.memory_bytes // _GPU_BYTES] if here.device == "cuda" else []
        return self.jobs or max(1, min(limits))
