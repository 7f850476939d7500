"""The result of profiling one submission."""

from dataclasses import dataclass, field

from popcorn_kit.model.result import Floor, Result


@dataclass(frozen=True)
class Stage:
    """One kernel or copy of a call: medians over the calls that were traced."""

    name: str
    gap_us: float  # for which the GPU was idle before it
    duration_us: float


@dataclass(frozen=True)
class Counters:
    """What Nsight Compute counted for one launch. A share is of the peak, from 0 to 1."""

    name: str
    duration_us: float
    dram_bytes: float
    dram_share: float
    l2_share: float
    l1_share: float  # which includes shared memory
    compute_share: float
    occupancy: float
    possible_occupancy: float
    occupancy_limiter: str
    blocks: int
    threads: int
    registers: int
    local_requests: int  # to local memory, where spills and indexed arrays live
    bank_conflicts: int  # the passes through shared memory beyond the ideal
    shared_passes: int
    stalls: dict[str, float]  # the largest reasons, as shares of a warp's time


@dataclass(frozen=True)
class Profile:
    result: Result  # its one benchmark is the profiled case
    stages: tuple[Stage, ...] = ()
    counters: tuple[Counters, ...] = ()
    floor: Floor | None = None
    conclusion: str = ""
    files: dict[str, str] = field(default_factory=dict)  # "trace" and "report"
