"""Queries on the history."""

import json
import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace

from popcorn_kit.errors import KitError
from popcorn_kit.history import outcomes
from popcorn_kit.history.changes import Change, Scatter
from popcorn_kit.history.database import DamagedStoreError, reading
from popcorn_kit.history.rows import storable
from popcorn_kit.history.runs import (
    COLUMNS,
    TABLES,
    DamageError,
    Run,
    Sent,
    Summary,
    results_of,
    summary_of,
)
from popcorn_kit.history.timings import CaseTime, Series, Timing, server_timings
from popcorn_kit.model.comparison import Comparison
from popcorn_kit.model.host_time import OwnTime
from popcorn_kit.model.job import Job, is_model
from popcorn_kit.model.profile import Profile
from popcorn_kit.model.stats import RANKINGS
from popcorn_kit.model.tuning import Tuning

# A source that was wrong once never ranks on that GPU, even if a rare race lets another run pass.
_IS_RANKED = """verdict IN ('pass', 'partial') AND score_us IS NOT NULL AND NOT EXISTS (
    SELECT 1 FROM runs AS other INDEXED BY wrong_sources
    WHERE other.is_wrong AND other.source_sha256 = runs.source_sha256
    AND (other.problem, other.scoring_id, other.gpu) = (runs.problem, runs.scoring_id, runs.gpu))"""
_SAME_SCORING = "(problem, scoring_id) = (SELECT problem, scoring_id FROM runs WHERE id = :id)"
_SAME_RANKING = f"""{_SAME_SCORING} AND gpu = :gpu
    AND caveats = (SELECT caveats FROM runs WHERE id = :id)"""
_RECENT_RUNS = 50  # those that tell how noisy a local GPU is at present
_IS_ON_GPU = "instr(lower(gpu), lower(:gpu))"
_CONDITIONS = {
    "problem": "problem = :problem COLLATE NOCASE",
    "gpu": f"""({_IS_ON_GPU} OR runs.id IN (
        SELECT run FROM submissions WHERE instr(lower(server_gpu), lower(:gpu))))""",
    "file": "(instr(lower(file), lower(:file)) OR instr(lower(path), lower(:file)))",
    "note": "instr(casefold(note), casefold(:note))",
    "verdict": "verdict = :verdict",
    "kind": "kind = :kind",
    "since": "time >= :since",
}


@dataclass(frozen=True)
class Filter:
    """Which runs a query selects. A field that is None matches every run."""

    problem: str | None = None
    gpu: str | None = None  # a part of its name, here or on the server
    file: str | None = None  # a part of its path
    verdict: str | None = None
    kind: str | None = None
    since: str | None = None  # UTC, in ISO 8601
    note: str | None = None  # a part of it


class History:
    """Read access to the recorded runs. `open_history` yields one."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def runs(self, chosen: Filter | None = None, limit: int | None = None) -> list[Summary]:
        """Return the matching runs, the newest first. A limit of 0 or None means all."""
        where, values = _where(chosen)
        return self._select(f"{where} ORDER BY runs.id DESC LIMIT {int(limit or -1)}", values)

    def count(self, chosen: Filter | None = None) -> int:
        where, values = _where(chosen)
        return int(
            self._database.execute(f"SELECT count(*) FROM runs {where}", values).fetchone()[0]
        )

    def ranking(self, chosen: Filter | None = None) -> list[Summary]:
        """Return the runs that can be ranked, the fastest first within each problem and GPU."""
        where, values = _where(chosen)
        where += f" AND {_IS_ON_GPU}" if "gpu" in values else ""
        order = "ORDER BY problem, ranking_by, cases, revision, caveats != '[]', caveats, gpu"
        return self._select(f"{where} AND {_IS_RANKED} {order}, score_us, runs.id", values)

    def timings(self, chosen: Filter | None = None) -> list[Timing]:
        """Return the local scores that rank, with the times of their cases, the oldest first."""
        return self._with_times(sorted(self.ranking(chosen)))

    def server_timings(self, chosen: Filter | None = None) -> list[Timing]:
        """Return the server's scores, the oldest first, also those that do not rank."""
        chosen = chosen or Filter()
        runs = {run.id for run in self.runs(replace(chosen, kind=chosen.kind or "submit"))}
        gpu = (chosen.gpu or "").lower()
        # A job that the filter leaves out can still keep a source from ranking.
        timings = server_timings(self.sent(Filter(chosen.problem)))
        return [each for each in timings if each.run.id in runs and gpu in each.series.gpu.lower()]

    def best_before(self, run: Summary, of_its_file: bool = False) -> Summary | None:
        """Return the fastest earlier ranked run with the same problem, scoring and GPU, if any."""
        same = _SAME_RANKING + (" AND path = :path" if of_its_file else "")
        return self._first(f"{same} AND runs.id < :id AND {_IS_RANKED}", "score_us, runs.id", run)

    def change(self, run: Summary, best: Summary, of_its_file: bool = False) -> Change:
        """Set a local score and its cases against those of `best_before`.

        A recent run takes its place if the host kept that one from being the best, and this run
        would otherwise seem to be.
        """
        where = f"WHERE {_SAME_RANKING} AND runs.id <= :id AND score_us IS NOT NULL"
        latest = f"ORDER BY runs.id DESC LIMIT {_RECENT_RUNS}"
        recent = self._with_times(self._select(f"{where} {latest}", run._asdict()))
        new, old = self._with_times([run, best])
        scatter = Scatter(new.series, recent)
        change = scatter.change(new, old)
        if change.score.own is None or not change.score.is_faster:
            return change
        ranked = self._select(f"{where} AND {_IS_RANKED} {latest}", run._asdict())
        rivals = [
            scatter.change(new, each)
            for each in recent
            if each.run in ranked
            and each.run.id < run.id
            and (each.run.path == run.path or not of_its_file)
            and (own := scatter.change(each, old).score.own)
            and own.is_faster
        ]
        return max(rivals, key=lambda each: (each.score.own or each.score).value, default=change)

    def kernel_times(self, runs: list[Summary]) -> dict[int, float]:
        """Each run's score without the waits for the host, where those are known."""
        return {each.run.id: us for each in self._with_times(runs) if (us := each.kernel_us)}

    def first_wrong(self, run: Summary) -> Summary | None:
        """Return the first run, if any, whose failure keeps this run's source from ranking."""
        same = f"{_SAME_SCORING} AND gpu = :gpu AND source_sha256 = :source_sha256"
        return self._first(f"is_wrong AND {same}", "runs.id", run)

    def summary(self, number: int) -> Summary:
        found = self._select("WHERE runs.id = :id", {"id": number}) if 0 < number < 2**63 else []
        if not found:
            raise KitError(f"There is no run {number}. `pk history` lists the runs.")
        return found[0]

    def run(self, number: int) -> Run:
        """Load one run in full, and verify that its row agrees with its outcome."""
        try:
            summary = self.summary(number)
            query = "SELECT outcome, side FROM runs WHERE id = ?"
            outcome_id, side = self._database.execute(query, (number,)).fetchone()
            outcome = outcomes.load(self._database, outcome_id)
            result = dict(enumerate(results_of(outcome))).get(side)
            facts = summary.source_sha256, summary.verdict, summary.score_us
            if result is None or facts != (result.source_sha256, result.verdict, result.score_us):
                raise DamageError("it disagrees with its record")
        except DamageError as error:
            raise DamagedStoreError(f"run {number}: {error}") from None
        return Run(
            summary,
            result,
            outcome if isinstance(outcome, Comparison) else None,
            outcome if isinstance(outcome, Profile) else None,
            outcome if isinstance(outcome, Tuning) else None,
        )

    def sent(self, chosen: Filter | None = None) -> list[Sent]:
        """Return the submissions sent to the server, the newest first."""
        joined = f"FROM {TABLES} JOIN submissions ON submissions.run = runs.id"
        where, values = _where(chosen)
        query = f"SELECT {COLUMNS}, sha256, json {joined} {where} ORDER BY runs.id DESC"
        local_runs = defaultdict(list)
        sources = f"source_sha256 IN (SELECT source_sha256 {joined})"
        for run in self._select(f"WHERE {sources} AND {_IS_RANKED} ORDER BY score_us", {}):
            local_runs[run.source_key].append(run)
        found = []
        for *columns, digest, text in self._database.execute(query, values):
            run = summary_of(columns)
            try:
                job = outcomes.decoded(outcomes.verified((digest, text), "its submission"))
            except DamageError as error:
                raise DamagedStoreError(f"run {run.id}: {error}") from None
            job = job.scored_by(job.ranking_by or _likely_rule(job, run))
            same_gpu = [each for each in local_runs[run.source_key] if is_model(each.gpu, job.gpu)]
            found.append(Sent(run, job, next(iter(same_gpu or local_runs[run.source_key]), None)))
        return found

    def _with_times(self, runs: list[Summary]) -> list[Timing]:
        query = """SELECT run, position, mean_us, error_us FROM case_times
            WHERE is_scored AND run IN (SELECT value FROM json_each(?)) ORDER BY run, position"""
        times, numbers = defaultdict(list), json.dumps([run.id for run in runs])
        own = self._own_times(numbers)
        for number, position, mean, error in self._database.execute(query, [numbers]):
            if type(mean) is float and 0 < mean < math.inf and isinstance(error, float | None):
                times[number].append(CaseTime(mean, error, own.get((number, position))))
        return [
            Timing(
                run,
                Series(run.problem, run.score_basis, run.gpu or ""),
                run.score_us,
                tuple(times[run.id]) if len(times[run.id]) == len(run.score_basis.cases) else (),
            )
            for run in runs
            if run.score_us
        ]

    def _own_times(self, numbers: str) -> dict[tuple[int, int], OwnTime]:
        """The cases' own times by run and position, for a JSON list of runs. Damage is left out."""
        if not self._database.execute("PRAGMA table_info(host_times)").fetchall():
            return {}
        query = "SELECT * FROM host_times WHERE run IN (SELECT value FROM json_each(?))"
        return {
            (run, position): OwnTime(*figures)
            for run, position, *figures in self._database.execute(query, [numbers])
            if all(type(each) is float and 0 <= each < math.inf for each in figures) and figures[0]
        }

    def _first(self, condition: str, order: str, run: Summary) -> Summary | None:
        """The first run that meets a condition, which may name the fields of `run`."""
        found = self._select(f"WHERE {condition} ORDER BY {order} LIMIT 1", run._asdict())
        return next(iter(found), None)

    def _select(self, clauses: str, values: dict[str, object]) -> list[Summary]:
        rows = self._database.execute(f"SELECT {COLUMNS} FROM {TABLES} {clauses}", values)
        return list(map(summary_of, rows))


@contextmanager
def open_history() -> Iterator[History]:
    with reading() as database:
        database.create_function("casefold", 1, lambda text: str(text or "").casefold())
        yield History(database)


def _likely_rule(job: Job, run: Summary) -> str:
    """For a job stored without its board's rule: that which gave its score, or the problem's."""
    rules = run.score_basis.ranking_by, *RANKINGS
    scores = ((rule, job.scored_by(rule).score_us or 0) for rule in rules)
    return next((rule for rule, us in scores if math.isclose(us, job.score_us or 0)), rules[0])


def _where(chosen: Filter | None) -> tuple[str, dict[str, object]]:
    given = asdict(chosen or Filter()).items()
    values: dict[str, object] = {name: storable(value) for name, value in given if value}
    return " AND ".join(["WHERE 1", *(_CONDITIONS[name] for name in values)]), values
