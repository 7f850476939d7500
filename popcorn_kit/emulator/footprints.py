"""The memory that a launch, a copy or one of torch's operators uses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from popcorn_kit.emulator import abi
from popcorn_kit.model.protocol import SourceLine

Ranges: TypeAlias = Sequence[tuple[int, int]]  # starts and ends, in order


class Use(NamedTuple):
    """Accesses of one kind, within one allocation."""

    start: int
    end: int
    kind: int  # an abi.Kind
    line: SourceLine | None = None
    parts: Callable[[], Ranges] | None = None  # if it leaves gaps
    is_early: bool = False  # whether it comes before the wait for the launch ahead
    is_upper_bound: bool = False  # whether values decide which of the bytes it accesses

    @property
    def writes(self) -> bool:
        return bool(self.kind & abi.WRITES)

    @property
    def reads(self) -> bool:
        return not self.writes or self.kind == abi.ATOMIC

    def ranges(self) -> Ranges:
        return self.parts() if self.parts else [(self.start, self.end)]

    def covers(self, other: "Use") -> bool:
        is_dense = not (self.parts or self.is_upper_bound)
        return is_dense and self.start <= other.start and other.end <= self.end

    def conflicts_with(self, other: "Use") -> bool:
        return (
            (self.writes or other.writes)
            and not self.kind & other.kind & abi.STRONG
            and self.start < other.end
            and other.start < self.end
            and any(True for _ in common(self.ranges(), other.ranges()))
        )


@dataclass(frozen=True)
class Footprint:
    name: str
    uses: Sequence[Use]
    is_launch: bool = False  # then the order of its uses is not known
    allows_early_start: bool = True  # of a dependent launch after it. A copy does not
    triggers_next: bool = False  # whether it lets a dependent launch start while it still runs
    leaves_earlier_running: bool = False  # whether that can be before the launch ahead has ended

    def reads_flag_of(self, other: "Footprint") -> bool:
        """Whether it reads with a strong access what the other has written with one."""
        flags = [use for use in other.uses if use.kind & abi.STRONG and use.writes]
        polls = (use for use in self.uses if use.kind & abi.STRONG and use.reads)
        return any(
            poll.start < flag.end and flag.start < poll.end for poll in polls for flag in flags
        )


def common(first: Ranges, second: Ranges) -> Iterator[tuple[int, int]]:
    i = j = 0
    while i < len(first) and j < len(second):
        (start, end), (other_start, other_end) = first[i], second[j]
        if max(start, other_start) < min(end, other_end):
            yield max(start, other_start), min(end, other_end)
        i, j = (i + 1, j) if end < other_end else (i, j + 1)


def without(ranges: Ranges, removed: Ranges) -> Ranges:
    bounds = [0, *(bound for each in removed for bound in each), 2**64]
    return list(common(ranges, list(zip(bounds[::2], bounds[1::2], strict=True))))
