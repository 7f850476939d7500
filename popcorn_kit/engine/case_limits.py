"""Which cases are small enough for the device that runs them."""

import math
from dataclasses import dataclass, field, replace

from popcorn_kit.model.protocol import UNKNOWN_ON_CPU_BYTES, CaseInfo

CPU_SECONDS = 1  # for the reference, on a case whose FLOPs are unknown


@dataclass(frozen=True)
class CaseLimit:
    """The largest case to run, in bytes moved and in FLOPs."""

    bytes: int
    flops: float = math.inf
    bytes_without_flops: float = math.inf  # for a case whose FLOPs are unknown

    def admits(self, case: CaseInfo) -> bool:
        if case.flops is None:
            fits = case.moves_at_most(min(self.bytes, self.bytes_without_flops))
            return fits and case.cpu_seconds <= CPU_SECONDS
        return case.moves_at_most(self.bytes) and case.flops <= self.flops


CPU = CaseLimit(64 << 20, 1.5e9, UNKNOWN_ON_CPU_BYTES)
CPU_STRICT = replace(CPU, flops=2.5e8)


@dataclass
class EmulatorPace:
    """How long a file's kernels take in the emulator, going by the cases that have been slow."""

    NOTICEABLE_SECONDS = 0.25  # a quicker call may be all overhead
    _seconds_per_work: list[float] = field(default_factory=list)

    def note(self, case: CaseInfo, seconds: float) -> None:
        self._seconds_per_work.append(seconds / _work(case))

    def seconds_for(self, case: CaseInfo) -> float:
        return min(self._seconds_per_work, default=0) * _work(case)


def _work(case: CaseInfo) -> int:
    return max(case.bytes_moved + (case.flops or 0), 1)
