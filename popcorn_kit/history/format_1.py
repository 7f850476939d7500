"""Upgrading a history of format 1. Whatever is damaged is carried over as it is."""

import hashlib
import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from popcorn_kit.history import rows, schema
from popcorn_kit.history.runs import CODEC, results_of
from popcorn_kit.model.score_basis import Caveat, ScoreBasis

# Format 1 kept a score's basis as a sentence, with these endings.
_CAVEATS: dict[str, Caveat] = {
    ", by the kit's timer": "kit-timer",
    ", checked only in part": "partial-check",
    ", checked only on the cases named": "selected-cases",
}
_SENTENCE = re.compile(
    rf"(last|mean|geom) of (.*?)(?: in revision (\w+))?((?:{'|'.join(_CAVEATS)})*)", re.DOTALL
)
_SENTENCE_IN_RECORD = re.compile(r'"scoring":("(?:last|mean|geom) of (?:[^"\\]|\\.)*")')
# Format 1 left out the revisions that these built-in problems had when they were first released.
_OMITTED_REVISIONS = {
    "conv1d": "27b994db",
    "grayscale": "720e9832",
    "histogram_v2": "7ad8f896",
    "maxpool3d": "aa670347",
}
_KEPT_COLUMNS = (
    "id, time, kind, file, problem, scoring, gpu, verdict, score_us, source_sha256, is_wrong, "
    "outcome, side"
)
_BEFORE_NEW_TABLES = (
    # Format 1 made these two on first use.
    "CREATE TABLE IF NOT EXISTS labels (run INTEGER PRIMARY KEY, path, note)",
    "CREATE TABLE IF NOT EXISTS submissions (run, sha256, json)",
    "PRAGMA legacy_alter_table = ON",  # so that a user's views keep naming `runs`
    "ALTER TABLE runs RENAME TO old_runs",
    "ALTER TABLE submissions RENAME TO old_submissions",
    "DROP INDEX IF EXISTS by_score",
    "DROP INDEX IF EXISTS wrong_sources",
)
_AFTER_NEW_TABLES = (
    "UPDATE sqlite_sequence SET name = 'runs' WHERE name = 'old_runs'",
    f"""INSERT INTO runs ({_KEPT_COLUMNS}, path, note, caveats)
    SELECT {_KEPT_COLUMNS}, coalesce(path, file), note, '[]'
    FROM old_runs LEFT JOIN labels ON run = id""",
    "INSERT INTO submissions (run, sha256, json) SELECT run, sha256, json FROM old_submissions",
    "DROP TABLE labels",
    "DROP TABLE old_submissions",
    "DROP TABLE old_runs",
)


def upgrade(database: sqlite3.Connection) -> None:
    """Turn format 1 into format 2, within the caller's transaction."""
    for statement in _BEFORE_NEW_TABLES:
        database.execute(statement)
    schema.create(database)
    for statement in _AFTER_NEW_TABLES:
        database.execute(statement)
    _add_score_bases(database)
    _upgrade_outcomes(database)
    for (run,) in database.execute("SELECT run FROM submissions").fetchall():
        with _skipping_damage():
            job = CODEC.loads(_record(database, "submissions", run))
            rows.save_server_results(database, run, job)


def _add_score_bases(database: sqlite3.Connection) -> None:
    """Give each run its scoring. One whose sentence is damaged gets none, and stays damaged."""
    query = "SELECT id, CAST(problem AS BLOB), CAST(scoring AS BLOB) FROM runs"
    update = "UPDATE runs SET scoring_id = :scoring_id, caveats = :caveats WHERE id = :id"
    for run, problem, sentence in database.execute(query).fetchall():
        with _skipping_damage():
            basis = _parsed(sentence.decode())
            revision = basis.revision or _OMITTED_REVISIONS.get(problem.decode(), "")
            columns = rows.basis_columns(database, replace(basis, revision=revision))
            database.execute(update, {**columns, "id": run})


def _upgrade_outcomes(database: sqlite3.Connection) -> None:
    """Replace the sentence in each intact record, and add the times of its runs' cases."""
    runs: dict[int, dict[int, int]] = defaultdict(dict)  # by outcome and side
    query = "SELECT id, CAST(outcome AS INTEGER), CAST(side AS INTEGER) FROM runs"
    for run, outcome, side in database.execute(query):
        runs[outcome][side] = run
    for outcome, by_side in runs.items():
        with _skipping_damage():
            text = _SENTENCE_IN_RECORD.sub(_as_field, _record(database, "outcomes", outcome))
            row = hashlib.sha256(text.encode()).hexdigest(), text, outcome
            database.execute("UPDATE outcomes SET sha256 = ?, json = ? WHERE id = ?", row)
            for side, result in enumerate(results_of(CODEC.loads(text))):
                rows.save_case_times(database, by_side[side], result)


@contextmanager
def _skipping_damage() -> Iterator[None]:
    """Skip a damaged row, or a record with fields that this kit lacks."""
    try:
        yield
    except (KeyError, TypeError, ValueError):
        pass
    except sqlite3.DatabaseError as error:
        if not error.sqlite_errorname.startswith("SQLITE_CORRUPT"):
            raise


def _record(database: sqlite3.Connection, table: str, row_id: int) -> str:
    """Return a record's text. Raises ValueError if it does not have its hash."""
    query = f"SELECT CAST(sha256 AS BLOB), CAST(json AS BLOB) FROM {table} WHERE rowid = ?"
    digest, content = database.execute(query, (row_id,)).fetchone()
    if hashlib.sha256(content).hexdigest().encode() != digest:
        raise ValueError("the record is altered")
    return str(content, "utf-8")


def _as_field(match: re.Match[str]) -> str:
    return f'"score_basis":{CODEC.dumps(_parsed(json.loads(match[1])))}'


@cache
def _parsed(sentence: str) -> ScoreBasis:
    if not (match := _SENTENCE.fullmatch(sentence)):
        raise ValueError("the sentence is damaged")
    ranking_by, cases, revision, ending = match.groups("")
    caveats = tuple(caveat for words, caveat in _CAVEATS.items() if words in ending)
    return ScoreBasis(ranking_by, tuple(cases.split(" | ")), revision, caveats)
