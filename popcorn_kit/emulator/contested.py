"""Global memory that racing writes have left with either of two values.

That is a fault only once something reads it: kernels do send unwanted values to a spare place.
"""

from popcorn_kit.emulator.work import Ranges, Use, Work, common, without
from popcorn_kit.model.protocol import Symptom


class Contested:
    def __init__(self) -> None:
        self._races: list[tuple[Ranges, Symptom]] = []

    def __bool__(self) -> bool:
        return bool(self._races)

    def add(self, ranges: Ranges, race: Symptom) -> None:
        self._races.append((ranges, race))

    def read_by(self, work: Work) -> Symptom | None:
        """The race whose bytes the work reads, if any. What it only overwrites is settled."""
        for ranges, race in self._races:
            if any(next(common(ranges, use.ranges()), None) for use in work.uses if use.reads):
                return race
        for use in work.uses:
            if use.writes and not use.is_upper_bound:
                self.overwrite(use)
        return None

    def overwrite(self, use: Use) -> None:
        if self._races:
            rest = ((without(ranges, use.ranges()), race) for ranges, race in self._races)
            self._races = [each for each in rest if each[0]]
