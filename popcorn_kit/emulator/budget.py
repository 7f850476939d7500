"""How much work the emulated GPU may do, and whether skipped work has left placeholder values.

Work is counted from instructions, FLOPs and bytes, so it is the same on every machine. One unit
takes two cores about a nanosecond.
"""

import math
from collections import Counter
from dataclasses import dataclass, field

from popcorn_kit.emulator.allocations import Region

CALL_OVERHEAD = 60_000  # of a launch or an operator, in Python
# Host code may loop for ever on placeholders, above all once it has read one.
_SAMPLE_END, _GUESSING_END = 10e9, 3e9


@dataclass
class Budget:
    limit: float = math.inf
    samples: bool = False  # whether work beyond the limit is left out, or else ends the call
    spent: int = 0
    left_out: int = 0  # the work of the operators that got placeholders for results
    peak_bytes: int = 0  # the most tensor memory in use when a placeholder was made
    has_true_values: bool = True  # until work is left out
    is_guessing: bool = False  # host code has read a placeholder, so nothing after that is certain
    # What the sampled blocks have stored, if no other work could change it afterwards.
    final_stores: list[Region] = field(default_factory=list)
    sampled_work: Counter[object] = field(default_factory=Counter)  # by kernel

    @property
    def work(self) -> int:
        """The work that the submission has asked for, done or skipped."""
        return self.spent + self.left_out

    @property
    def room(self) -> float:
        """The work that may still be done in full."""
        return max(self.limit - self.spent, 0) if self.has_true_values else 0

    @property
    def is_used_up(self) -> bool:
        end = _GUESSING_END if self.is_guessing else _SAMPLE_END
        return self.spent > (end if self.samples else self.limit)
