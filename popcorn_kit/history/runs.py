"""A run as the history keeps it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple, get_args

from popcorn_kit.base.codec import Codec
from popcorn_kit.model import (
    audit,
    comparison,
    coverage,
    difference,
    findings,
    host_time,
    job,
    lines,
    profile,
    result,
    score_basis,
    tuning,
)
from popcorn_kit.model.comparison import Comparison
from popcorn_kit.model.job import Job, is_model
from popcorn_kit.model.profile import Profile
from popcorn_kit.model.result import Result
from popcorn_kit.model.score_basis import CAVEAT_TEXTS, ScoreBasis
from popcorn_kit.model.stats import RANKINGS
from popcorn_kit.model.tuning import Tuning

VERDICTS = get_args(findings.Verdict)
KINDS = ("check", "bench", "compare", "profile", "tune", "submit")
# The names of these classes and of their fields are part of the stored format.
_STORED = (
    audit,
    comparison,
    coverage,
    difference,
    findings,
    host_time,
    job,
    lines,
    profile,
    result,
    score_basis,
    tuning,
)
CODEC = Codec(*map(vars, _STORED), renamed={("cause", "hidden"): "may-pass-on-server"})
_UTC_TIME = re.compile(r"[12].{18}\+00:00")
Outcome = Result | Comparison | Profile | Tuning


class DamageError(Exception):
    """The history's contents are damaged. `database.py` turns this into a StoreError."""


RankingKey = tuple[str, ScoreBasis, str | None]


class Summary(NamedTuple):
    """A run as `pk history` lists it."""

    id: int
    time: str  # UTC, in ISO 8601
    kind: str  # the command that ran: one of KINDS
    file: str  # as it was typed
    problem: str
    scoring: str  # `score_basis` in the words that the run used; for display only
    gpu: str | None  # None if it never reached a device
    verdict: str
    score_us: float | None
    source_sha256: str
    path: str  # of the file, relative to the workspace
    note: str | None
    score_basis: ScoreBasis

    @property
    def ranking_key(self) -> RankingKey:
        """The key that runs must share to be ranked together."""
        return self.problem, self.score_basis, self.gpu

    @property
    def source_key(self) -> tuple[str, ScoreBasis, str]:
        """The key shared by runs that timed the same source on the same cases, on any device."""
        return self.problem, self.score_basis, self.source_sha256


_OWN_COLUMNS = (f"runs.{name}" for name in Summary._fields[:-1])
# `SELECT {COLUMNS} FROM {TABLES}` gives the rows for `summary_of`.
COLUMNS = ", ".join([*_OWN_COLUMNS, "ranking_by", "cases", "revision", "caveats"])
TABLES = "runs LEFT JOIN scorings ON scorings.id = scoring_id"


def summary_of(row: Sequence[Any]) -> Summary:
    """Build a Summary from a row, and validate it: SQLite does not notice damage inside a value."""
    run = Summary._make((*row[:-4], _basis_of(*row[-4:])))
    names = run.kind, run.file, run.path, run.problem, run.gpu or "", run.note or ""
    if not (
        set(map(type, (*names, run.time, run.scoring, run.source_sha256))) == {str}
        and _UTC_TIME.fullmatch(run.time)
        and run.verdict in VERDICTS
        and run.score_basis
        and (run.score_us is None or (type(run.score_us) is float and 0 < run.score_us < 1e15))
    ):
        raise DamageError(f"run {run.id} has an impossible value")
    try:
        datetime.fromisoformat(run.time)
    except ValueError:
        raise DamageError(f"run {run.id} has an impossible time") from None
    return run


@cache
def _basis_of(ranking_by: str, cases: str, revision: str, caveats: str) -> ScoreBasis | None:
    """The basis in these columns, or None if they are damaged."""
    try:
        basis = ScoreBasis(
            ranking_by, tuple(json.loads(cases)), revision, tuple(json.loads(caveats))
        )
        is_known = ranking_by in RANKINGS and set(basis.caveats) <= CAVEAT_TEXTS.keys()
    except (TypeError, ValueError):
        return None
    return basis if is_known and set(map(type, (revision, *basis.cases))) == {str} else None


def results_of(outcome: Outcome) -> tuple[Result, ...]:
    if isinstance(outcome, Comparison):
        return outcome.results
    return (outcome.result if isinstance(outcome, Profile | Tuning) else outcome,)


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
