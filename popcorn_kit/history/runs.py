"""A run as the history keeps it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, get_args

from popcorn_kit.base.codec import Codec
from popcorn_kit.model import (
    comparison,
    coverage,
    difference,
    findings,
    job,
    lines,
    profile,
    result,
    tuning,
)
from popcorn_kit.model.comparison import Comparison
from popcorn_kit.model.job import Job, is_model
from popcorn_kit.model.profile import Profile
from popcorn_kit.model.result import Result
from popcorn_kit.model.stats import RANKINGS
from popcorn_kit.model.tuning import Tuning

VERDICTS = get_args(findings.Verdict)
KINDS = ("check", "bench", "compare", "profile", "tune", "submit")
# The names of these classes and of their fields are part of the stored format.
_STORED = (comparison, coverage, difference, findings, job, lines, profile, result, tuning)
CODEC = Codec(*map(vars, _STORED))
_UTC_TIME = re.compile(r"[12].{18}\+00:00")
Outcome = Result | Comparison | Profile | Tuning


class DamageError(Exception):
    """The history's contents are damaged. `database.damaged` turns this into a StoreError."""


class Summary(NamedTuple):
    """A run as `pk history` lists it. The fields are columns of the table `runs`."""

    id: int
    time: str  # UTC, in ISO 8601
    kind: str  # the command that ran: one of KINDS
    file: str
    problem: str
    scoring: str  # the scored cases, and how they combine
    gpu: str | None  # None if it never reached a device
    verdict: str
    score_us: float | None
    source_sha256: str

    @property
    def ranking_key(self) -> tuple[str, str, str | None]:
        """The key that runs must share to be ranked together."""
        return self.problem, self.scoring, self.gpu

    @property
    def source_key(self) -> tuple[str, str, str]:
        """The key shared by runs that timed the same source on the same cases, on any device."""
        return self.problem, self.scoring, self.source_sha256

    arena, work = ranking_key, source_key  # type: ignore[misc]  # aliases for the 0.1 API


class Scoring(NamedTuple):
    ranking_by: str  # last, mean or geom
    cases: str
    caveats: str  # why its runs rank apart from full checks, if they do


def split_scoring(scoring: str) -> Scoring:
    ranking_by, _, rest = scoring.partition(" of ")
    cases, _, caveats = rest.partition(", ")
    return Scoring(ranking_by, cases, caveats)


COLUMNS = ", ".join(Summary._fields)


def summary_of(row: Sequence[Any]) -> Summary:
    """Build a Summary from a row, and validate it: SQLite does not notice damage inside a value."""
    run = Summary._make(row)
    texts = run.time, run.kind, run.file, run.problem, run.scoring, run.gpu or "", run.source_sha256
    if not (
        set(map(type, texts)) == {str}
        and _UTC_TIME.fullmatch(run.time)
        and run.verdict in VERDICTS
        and split_scoring(run.scoring)[0] in RANKINGS
        and (run.score_us is None or (type(run.score_us) is float and 0 < run.score_us < 1e15))
    ):
        raise DamageError(f"run {run.id} has an impossible value")
    try:
        datetime.fromisoformat(run.time)
    except ValueError:
        raise DamageError(f"run {run.id} has an impossible time") from None
    return run


@dataclass(frozen=True)
class Run:
    """A recorded run in full."""

    summary: Summary
    result: Result  # with its sources
    comparison: Comparison | None = None  # the comparison in which this run was A or B
    profile: Profile | None = None
    tuning: Tuning | None = None


@dataclass(frozen=True)
class Sent:
    """A run of `pk submit`, and its job on the server."""

    run: Summary
    job: Job
    local: Summary | None  # the source's best local run, preferably on the server's GPU model

    @property
    def ratio(self) -> float | None:
        """The server's time divided by the local one, or None unless both used one GPU model."""
        local, job = self.local, self.job
        if not (local and local.score_us and job.score_us and is_model(local.gpu, job.gpu)):
            return None
        return job.score_us / local.score_us
