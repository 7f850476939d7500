"""Writing the parts of records that queries need as rows: scorings, and the cases' times."""

import json
import sqlite3
from collections.abc import Mapping
from dataclasses import asdict

from popcorn_kit.errors import KitError
from popcorn_kit.history.schema import HOST_TIMES
from popcorn_kit.model.cases import case_key, parse_pairs
from popcorn_kit.model.job import Job
from popcorn_kit.model.result import Result
from popcorn_kit.model.score_basis import ScoreBasis


def insert_row(database: sqlite3.Connection, table: str, row: Mapping[str, object]) -> int:
    """Insert a row, given by its columns' names, and return its row id."""
    statement = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    return database.execute(statement, tuple(row.values())).lastrowid or 0


def basis_columns(database: sqlite3.Connection, basis: ScoreBasis) -> dict[str, object]:
    """Return the columns by which a run refers to `basis`. Adds its scoring if that is new."""
    key = basis.ranking_by, json.dumps(basis.cases), basis.revision
    database.execute("INSERT OR IGNORE INTO scorings VALUES (NULL, ?, ?, ?)", key)
    query = "SELECT id FROM scorings WHERE (ranking_by, cases, revision) = (?, ?, ?)"
    found = database.execute(query, key).fetchone()
    return {"scoring_id": found and found[0], "caveats": json.dumps(basis.caveats)}


def save_case_times(database: sqlite3.Connection, run: int, result: Result) -> None:
    for position, each in enumerate(result.benchmarks):
        error_us = each.error_us if each.reported or len(each.samples_us) > 1 else None
        row = run, position, case_key(each.spec), each.scored, each.mean_us, error_us
        database.execute("INSERT INTO case_times VALUES (?, ?, ?, ?, ?, ?)", row)
        if each.own:
            database.execute(f"CREATE {HOST_TIMES}")
            insert_row(
                database, "host_times", {"run": run, "position": position, **asdict(each.own)}
            )


def save_server_results(database: sqlite3.Connection, run: int, job: Job) -> None:
    """Fill the columns of a run's submission, and replace its cases."""
    names = (name and storable(name) for name in (job.server, job.board, job.gpu, job.mode))
    number = job.id and str(job.id)  # SQLite converts it, also if it exceeds 64 bits
    database.execute(
        "UPDATE submissions SET (server, board, server_gpu, mode, job, server_verdict, "
        "server_score_us, rank) = (?, ?, ?, ?, ?, ?, ?, ?) WHERE run = ?",
        (*names, number, job.verdict, job.score_us, job.rank, run),
    )
    database.execute("DELETE FROM server_cases WHERE run = ?", (run,))
    cases = ((phase, case) for phase in job.phases for case in phase.cases)
    for position, (phase, case) in enumerate(cases):
        place = run, position, storable(phase.name), phase.secret, server_case_key(case.spec)
        row = *place, case.status, case.mean_us, case.error_us
        database.execute("INSERT INTO server_cases VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)


def storable(text: str) -> str:
    """Escape bytes that are not UTF-8, which a file name may hold but SQLite refuses."""
    return text.encode(errors="backslashreplace").decode()


def server_case_key(spec: str) -> str:
    """The key that the case has in local runs. An evaluator may print any text as a spec."""
    try:
        return storable(case_key(dict(parse_pairs(spec))))
    except KitError:
        return storable(spec)
