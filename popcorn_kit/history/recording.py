"""Adding an outcome to the history."""

import sqlite3
from dataclasses import dataclass
from datetime import UTC, datetime

from popcorn_kit.history import labels, outcomes
from popcorn_kit.history.database import writing
from popcorn_kit.history.queries import History, storable
from popcorn_kit.history.runs import Outcome, Summary
from popcorn_kit.model.result import Result

# A busy machine or an option can cause these findings, so they do not count against a source.
_TRANSIENT_CODES = ("timeout", "out-of-memory")


@dataclass(frozen=True)
class Recorded:
    """A run that was just recorded, with the runs that decide how it ranks."""

    run: Summary
    best: Summary | None  # the best earlier run of this problem on this GPU
    wrong: Summary | None  # the first run, this or an earlier one, in which this source was wrong
    files_best: Summary | None = None  # as `best`, among the runs of this file


def record(kind: str, outcome: Outcome, note: str | None = None) -> list[Recorded]:
    """Record an outcome as one run, or two for a comparison. Raises StoreError on failure."""
    with writing() as database:
        history = History(database)
        runs = insert(database, kind, outcome, note)
        best = history.best_before
        return [
            Recorded(run, best(run), history.first_wrong(run), best(run, of_its_file=True))
            for run in runs
        ]


def insert(
    database: sqlite3.Connection, kind: str, outcome: Outcome, note: str | None = None
) -> list[Summary]:
    """Insert an outcome and a run for each of its results, within the caller's transaction."""
    outcome_id = outcomes.save(database, outcome)
    now = datetime.now(UTC).isoformat(timespec="seconds")
    runs = []
    results = outcomes.results_of(outcome)
    for side, result in enumerate(results):
        gpu = result.environment.name if result.environment else None
        names = storable(result.file), storable(result.problem), result.scoring, gpu
        columns = now, kind, *names, result.verdict, result.score_us, result.source_sha256
        values = (*columns, _is_wrong(result), outcome_id, side)
        added = database.execute(f"INSERT INTO runs VALUES (NULL{', ?' * len(values)})", values)
        runs.append(Summary(added.lastrowid or 0, *columns))
        # In a comparison the note is about the challenger.
        own_note = storable(note) if note and side == len(results) - 1 else None
        path = storable(labels.workspace_path(result.file))
        labels.save(database, runs[-1].id, labels.Labels(path, own_note))
    return runs


def _is_wrong(result: Result) -> bool:
    """Whether the source failed on a case, which keeps it from ever ranking on this GPU.

    A failed build or import does not count: it may be the machine's fault, and recurs if it is not.
    """
    failures = [each for each in result.findings if each.effect == "fail" and each.case]
    return any(f.code not in _TRANSIENT_CODES for f in failures)
