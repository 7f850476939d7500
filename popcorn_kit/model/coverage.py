"""How much of a check has run."""

from dataclasses import dataclass, field
from typing import Final

# Why a case did not run whole. Any other reason is the code of a finding.
TOO_MUCH_WORK: Final = "too-much-work"
TOO_LITTLE_MEMORY: Final = "too-little-memory"
NOT_SELECTED, ENDED_EARLY = "not-selected", "ended-early"


@dataclass(frozen=True)
class Tally:
    """Cases, or kinds of strict check, by how far each has run."""

    whole: int = 0  # ran whole and passed, or failed on an input that may not be legal
    failed: int = 0
    sampled: int = 0
    not_run: int = 0
    why: dict[str, int] = field(default_factory=dict)  # the sampled and unrun ones, by reason

    @property
    def total(self) -> int:
        return self.whole + self.failed + self.sampled + self.not_run


@dataclass(frozen=True)
class Coverage:
    tests: Tally
    scored: Tally
    others: Tally  # edge cases, unscored benchmarks, nearby cases and smaller batches
    strict: Tally
    is_complete: bool  # every case that was asked for ran whole, and every kind of strict check
    is_official: bool  # all that the server would run has run whole

    @property
    def has_whole_case(self) -> bool:
        return any(each.whole for each in (self.tests, self.scored, self.others))
