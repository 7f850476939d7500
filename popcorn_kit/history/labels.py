"""A run's labels: its file's path in the workspace, and the author's note.

They have a table of their own, so that a history stays one of format 1.
"""

import os
import sqlite3
from pathlib import Path
from typing import NamedTuple

from popcorn_kit.base.paths import state_folder
from popcorn_kit.history.database import has_table
from popcorn_kit.history.runs import DamageError

_COLUMNS = "labels (run INTEGER PRIMARY KEY, path TEXT NOT NULL, note TEXT)"


class Labels(NamedTuple):
    path: str
    note: str | None


def workspace_path(file: str) -> str:
    """The file's path from the folder that holds the state folder, or else its absolute path."""
    path, root = Path(file).parent.resolve() / Path(file).name, state_folder().parent.resolve()
    return os.fspath(path.relative_to(root) if path.is_relative_to(root) else path)


def save(database: sqlite3.Connection, run: int, labels: Labels) -> None:
    database.execute(f"CREATE TABLE IF NOT EXISTS main.{_COLUMNS}")
    database.execute("INSERT INTO main.labels VALUES (?, ?, ?)", (run, *labels))


def provide_table(database: sqlite3.Connection) -> None:
    """Let queries name the table in a history that lacks it, without changing the file."""
    if not has_table(database, "labels"):
        database.execute("PRAGMA temp_store = MEMORY")
        database.execute(f"CREATE TEMP TABLE {_COLUMNS}")


def load_all(database: sqlite3.Connection) -> dict[int, Labels]:
    """By run. A run of release 0.1 has none."""
    found = {
        run: Labels(path, note) for run, path, note in database.execute("SELECT * FROM labels")
    }
    for run, (path, note) in found.items():
        if not (isinstance(path, str) and isinstance(note, str | None)):
            raise DamageError(f"run {run} has an impossible path or note")
    return found
