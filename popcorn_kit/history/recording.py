"""Adding an outcome to the history."""

import os
import sqlite3
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from popcorn_kit.base.paths import state_folder
from popcorn_kit.history import outcomes
from popcorn_kit.history.changes import Change
from popcorn_kit.history.database import writing
from popcorn_kit.history.queries import History
from popcorn_kit.history.rows import basis_columns, insert_row, save_case_times, storable
from popcorn_kit.history.runs import Outcome, Summary, results_of
from popcorn_kit.model.result import Result

# A busy machine or an option can cause these findings, so they do not count against a source.
_TRANSIENT_CODES = ("timeout", "out-of-memory")


@dataclass(frozen=True)
class Recorded:
    """A run that was just recorded, with the runs that decide how it ranks."""

    run: Summary
    best: Summary | None  # the best earlier run of this problem on this GPU
    wrong: Summary | None  # the first run, this or an earlier one, in which this source was wrong
    to_best: Change | None = None  # None without `best`, or without a score
    to_files_best: Change | None = None  # the same, among the runs of this file

    @property
    def change(self) -> Change | None:
        """What its cases are set against: its file's best run, or else any file's."""
        return self.to_files_best or self.to_best


def record(kind: str, outcome: Outcome, note: str | None = None) -> list[Recorded]:
    """Record an outcome as one run, or two for a comparison. Raises StoreError on failure."""
    with writing() as database:
        history = History(database)
        runs = map(history.summary, insert(database, kind, outcome, note))
        return [_recorded(history, run) for run in runs]


def _recorded(history: History, run: Summary) -> Recorded:
    def change(of_its_file: bool) -> Change | None:
        best = history.best_before(run, of_its_file)
        return history.change(run, best, of_its_file) if best and run.score_us else None

    return Recorded(
        run, history.best_before(run), history.first_wrong(run), change(False), change(True)
    )


def insert(
    database: sqlite3.Connection, kind: str, outcome: Outcome, note: str | None = None
) -> list[int]:
    """Insert an outcome and a run for each of its results, and return the runs' numbers."""
    outcome_id = outcomes.save(database, outcome)
    now = datetime.now(UTC).isoformat(timespec="seconds")
    runs = []
    results = results_of(outcome)
    for side, result in enumerate(results):
        row = {
            "time": now,
            "kind": kind,
            "file": storable(result.file),
            "path": storable(_workspace_path(result.file)),
            # In a comparison the note is about the challenger.
            "note": storable(note) if note and side == len(results) - 1 else None,
            "problem": storable(result.problem),
            "scoring": result.scoring,
            **basis_columns(database, result.score_basis),
            "gpu": result.environment.name if result.environment else None,
            "verdict": result.verdict,
            "score_us": result.score_us,
            "source_sha256": result.source_sha256,
            "is_wrong": _is_wrong(result),
            "outcome": outcome_id,
            "side": side,
        }
        runs.append(insert_row(database, "runs", row))
        save_case_times(database, runs[-1], result)
    return runs


def _workspace_path(file: str) -> str:
    """The file's path from the folder that holds the state folder, or else its absolute path."""
    path, root = Path(file).parent.resolve() / Path(file).name, state_folder().parent.resolve()
    return os.fspath(path.relative_to(root) if path.is_relative_to(root) else path)


def _is_wrong(result: Result) -> bool:
    """Whether the source failed on a case, which keeps it from ever ranking on this GPU.

    A failed build or import does not count: it may be the machine's fault, and recurs if it is not.
    """
    failures = [each for each in result.findings if each.effect == "fail" and each.case]
    return any(f.code not in _TRANSIENT_CODES for f in failures)
