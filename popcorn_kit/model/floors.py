"""Floors: lower bounds on the time that a case takes on a GPU."""

from collections.abc import Mapping

from popcorn_kit.model.protocol import CaseInfo
from popcorn_kit.model.result import Environment, Floor

_MEASURED = {"empty": "an empty launch", "read": "a plain read of the input"}


def floor_of(rivals_us: Mapping[str, float], case: CaseInfo, gpu: Environment) -> Floor | None:
    """The case's highest floor. The copy baseline does not count, since kernels can beat it."""
    floors = [Floor(_MEASURED[key], us) for key, us in rivals_us.items() if key in _MEASURED]
    if gpu.peak_bytes_per_s:
        # What is written may stay in L2 until the timer has stopped.
        dram_bytes = case.read_bytes + max(0, case.written_bytes - gpu.l2_bytes)
        seconds = dram_bytes / gpu.peak_bytes_per_s
        floors.append(Floor("its bytes at the memory's peak rate", seconds * 1e6))
    return max(floors, key=lambda floor: floor.us, default=None)
