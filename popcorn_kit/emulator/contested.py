"""Global memory that racing writes have left with either of two values.

That is a fault only once something reads it: kernels do send unwanted values to a spare place.
"""

from functools import reduce

from popcorn_kit.emulator import abi
from popcorn_kit.emulator.footprints import Footprint, Ranges, Use, common, without
from popcorn_kit.model.protocol import Symptom


class Contested:
    def __init__(self) -> None:
        self._races: list[tuple[Ranges, Symptom]] = []

    def __bool__(self) -> bool:
        return bool(self._races)

    def add(self, ranges: Ranges, race: Symptom) -> None:
        self._races.append((ranges, race))

    def read_by(self, footprint: Footprint) -> Symptom | None:
        """The race whose bytes the work surely reads, if any."""
        # A launch may have written its scratch memory before it read it.
        written = [
            use.ranges() for use in footprint.uses if use.kind == abi.WRITE and footprint.is_launch
        ]
        for ranges, race in self._races:
            left = reduce(without, written, ranges)
            if any(_reads(use, left) and not use.is_upper_bound for use in footprint.uses):
                return race
        return None

    def may_be_read_by(self, footprint: Footprint) -> bool:
        return any(_reads(use, ranges) for ranges, _ in self._races for use in footprint.uses)

    def overwrite(self, use: Use) -> None:
        if self._races:
            rest = ((without(ranges, use.ranges()), race) for ranges, race in self._races)
            self._races = [each for each in rest if each[0]]


def _reads(use: Use, ranges: Ranges) -> bool:
    return use.reads and any(True for _ in common(ranges, use.ranges()))
