"""A run as the history keeps it."""

from dataclasses import dataclass
from typing import NamedTuple

from popcorn_kit import comparisons, differences, findings, profiles, records
from popcorn_kit.comparisons import Comparison
from popcorn_kit.profiles import Profile
from popcorn_kit.records import Result
from popcorn_kit.tagged import Codec

KINDS = ("check", "bench", "compare", "profile")
# The names of these classes and of their fields are part of the stored format.
CODEC = Codec(*map(vars, (comparisons, differences, findings, profiles, records)))
Outcome = Result | Comparison | Profile


class Summary(NamedTuple):
    """What a list shows. The fields are the columns of the table `runs`."""

    id: int
    time: str  # UTC, in ISO 8601
    kind: str
    file: str
    problem: str
    scoring: str  # the scored cases, and how they combine
    gpu: str | None  # None if it never reached a device
    verdict: str
    score_us: float | None
    source_sha256: str

    @property
    def arena(self) -> tuple[str, str, str | None]:
        """Only runs that share this can be ranked together."""
        return self.problem, self.scoring, self.gpu


@dataclass(frozen=True)
class Run:
    summary: Summary
    result: Result  # with its sources
    comparison: Comparison | None = None  # in which it was A or B
    profile: Profile | None = None
