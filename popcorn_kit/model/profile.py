"""The result of profiling one submission."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from popcorn_kit.model.lines import CountedLines
from popcorn_kit.model.result import Benchmark, Floor, Result


@dataclass(frozen=True)
class Stage:
    """One kernel or copy of a call: medians over the calls that were traced."""

    name: str
    gap_us: float  # how long the GPU was idle before it
    duration_us: float


@dataclass(frozen=True)
class Counters:
    """Nsight Compute's counters for one launch.

    Each `_share` is a fraction of the peak rate. A rate, share or occupancy is NaN if unknown.
    """

    name: str
    duration_us: float
    dram_bytes: float
    dram_share: float
    l2_share: float
    l1_share: float  # includes shared memory
    compute_share: float
    occupancy: float
    possible_occupancy: float
    occupancy_limiter: str
    blocks: int
    threads: int
    registers: int
    local_requests: int  # to local memory, where spills and indexed arrays live
    bank_conflicts: int  # shared-memory wavefronts beyond the ideal number
    shared_passes: int  # all shared-memory wavefronts
    stalls: dict[str, float]  # the main stall reasons, as shares of a warp's time


@dataclass(frozen=True)
class Profile:
    result: Result  # its one benchmark is the profiled case
    stages: tuple[Stage, ...] = ()
    counters: tuple[Counters, ...] = ()
    floor: Floor | None = None
    conclusion: str = ""
    files: dict[str, str] = field(default_factory=dict)  # "trace" and "report"
    counted: CountedLines | None = None

    @property
    def remainder_us(self) -> float | None:
        return remainder_us(self.result.benchmarks[0], self.stages) if self.stages else None


def remainder_us(benchmark: Benchmark, stages: Sequence[Stage]) -> float:
    """The median time minus the traced launches and gaps. It can be negative."""
    return benchmark.median_us - sum(each.gap_us + each.duration_us for each in stages)
