"""Queries on the history."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from popcorn_kit.errors import KitError
from popcorn_kit.history import outcomes
from popcorn_kit.history.database import DamagedStoreError, has_table, reading
from popcorn_kit.history.labels import Labels, load_all, provide_table
from popcorn_kit.history.runs import COLUMNS, DamageError, Run, Sent, Summary, summary_of
from popcorn_kit.model.comparison import Comparison
from popcorn_kit.model.job import is_model
from popcorn_kit.model.profile import Profile
from popcorn_kit.model.tuning import Tuning

# A source that was wrong once never ranks on that GPU, even if a rare race lets another run pass.
# A passing run's scoring may end in caveats, which a failing one lacks.
_IS_RANKED = """verdict IN ('pass', 'partial') AND score_us IS NOT NULL AND NOT EXISTS (
    SELECT 1 FROM runs AS other INDEXED BY wrong_sources
    WHERE other.is_wrong AND other.source_sha256 = runs.source_sha256
    AND (other.problem, other.gpu) = (runs.problem, runs.gpu)
    AND instr(runs.scoring || ', ', other.scoring || ', ') = 1)"""
_PATH = "coalesce((SELECT path FROM labels WHERE labels.run = id), file)"
_CONDITIONS = {
    "problem": "problem = :problem COLLATE NOCASE",
    "gpu": "instr(lower(gpu), lower(:gpu))",
    "file": f"(instr(lower(file), lower(:file)) OR instr(lower({_PATH}), lower(:file)))",
    "note": "instr(casefold((SELECT note FROM labels WHERE labels.run = id)), casefold(:note))",
    "verdict": "verdict = :verdict",
    "kind": "kind = :kind",
    "since": "time >= :since",
}


@dataclass(frozen=True)
class Filter:
    """Which runs a query selects. A field that is None matches every run."""

    problem: str | None = None
    gpu: str | None = None  # a part of its name
    file: str | None = None  # a part of its path
    verdict: str | None = None
    kind: str | None = None
    since: str | None = None  # UTC, in ISO 8601
    note: str | None = None  # a part of it


class History:
    """Read access to the recorded runs. `open_history` yields one."""

    def __init__(self, database: sqlite3.Connection, by_path: bool = False) -> None:
        self._database = database
        self._columns = COLUMNS.replace("file", _PATH) if by_path else COLUMNS

    def labels(self) -> dict[int, Labels]:
        return load_all(self._database)

    def runs(self, chosen: Filter | None = None, limit: int | None = None) -> list[Summary]:
        """Return the matching runs, the newest first. A limit of 0 or None means all."""
        where, values = _where(chosen)
        return self._select(f"{where} ORDER BY id DESC LIMIT {int(limit or -1)}", values)

    def count(self, chosen: Filter | None = None) -> int:
        where, values = _where(chosen)
        return int(
            self._database.execute(f"SELECT count(*) FROM runs {where}", values).fetchone()[0]
        )

    def ranking(self, chosen: Filter | None = None) -> list[Summary]:
        """Return the runs that can be ranked, the fastest first within each problem and GPU."""
        where, values = _where(chosen)
        order = "ORDER BY problem, scoring, gpu, score_us, id"
        return self._select(f"{where} AND {_IS_RANKED} {order}", values)

    def best_before(self, run: Summary, of_its_file: bool = False) -> Summary | None:
        """Return the fastest earlier ranked run with the same problem, scoring and GPU, if any."""
        same = "WHERE problem = :problem AND scoring = :scoring AND gpu = :gpu AND id < :id"
        same += f" AND {_PATH} = (SELECT path FROM labels WHERE run = :id)" * of_its_file
        found = self._select(
            f"{same} AND {_IS_RANKED} ORDER BY score_us, id LIMIT 1", run._asdict()
        )
        return next(iter(found), None)

    def first_wrong(self, run: Summary) -> Summary | None:
        """Return the first run, if any, whose failure keeps this run's source from ranking."""
        same = "(problem, gpu) = (:problem, :gpu) AND instr(:scoring || ', ', scoring || ', ') = 1"
        clauses = (
            f"INDEXED BY wrong_sources WHERE is_wrong AND source_sha256 = :source_sha256 AND {same}"
        )
        return next(iter(self._select(f"{clauses} ORDER BY id LIMIT 1", run._asdict())), None)

    def run(self, number: int) -> Run:
        """Load one run in full, and verify that its row agrees with its outcome."""
        query = f"SELECT {self._columns}, outcome, side FROM runs WHERE id = ?"
        row = self._database.execute(query, (number,)).fetchone() if 0 < number < 2**63 else None
        if row is None:
            raise KitError(f"There is no run {number}. `pk history` lists the runs.")
        try:
            outcome = outcomes.load(self._database, row[-2])
            result = dict(enumerate(outcomes.results_of(outcome))).get(row[-1])
            summary = summary_of(row[:-2])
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
        if not has_table(self._database, "submissions"):
            return []
        joined = "FROM submissions JOIN runs ON submissions.run = id"
        where, values = _where(chosen)
        query = f"SELECT {self._columns}, sha256, json {joined} {where} ORDER BY id DESC"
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
            same_gpu = [each for each in local_runs[run.source_key] if is_model(each.gpu, job.gpu)]
            found.append(Sent(run, job, next(iter(same_gpu or local_runs[run.source_key]), None)))
        return found

    def _select(self, clauses: str, values: dict[str, object]) -> list[Summary]:
        rows = self._database.execute(f"SELECT {self._columns} FROM runs {clauses}", values)
        return list(map(summary_of, rows))


@contextmanager
def open_history(by_path: bool = False) -> Iterator[History]:
    """With `by_path`, a run's `file` is its path in the workspace, and not the name as typed."""
    with reading() as database:
        provide_table(database)
        database.create_function("casefold", 1, lambda text: str(text or "").casefold())
        yield History(database, by_path)


def storable(text: str) -> str:
    """Escape bytes that are not UTF-8, which a file name may hold but SQLite refuses."""
    return text.encode(errors="backslashreplace").decode()


def _where(chosen: Filter | None) -> tuple[str, dict[str, object]]:
    given = asdict(chosen or Filter()).items()
    values: dict[str, object] = {name: storable(value) for name, value in given if value}
    return " AND ".join(["WHERE 1", *(_CONDITIONS[name] for name in values)]), values
