"""Reading and spoiling the history's file behind the kit's back."""

import sqlite3
from contextlib import closing
from pathlib import Path

STORE = Path(".popcorn-kit/history.db")


def execute(statement):
    with closing(sqlite3.connect(STORE)) as connection:
        connection.executescript(statement)


def select(query, path=STORE):
    with closing(sqlite3.connect(path)) as connection:
        connection.text_factory = lambda text: text.decode(errors="surrogateescape")
        return connection.execute(query).fetchall()


def contents(path=STORE):
    tables = select("SELECT name FROM sqlite_master WHERE type = 'table'", path)
    return {name: select(f"SELECT * FROM {name}", path) for (name,) in tables}


def start_of(table):
    """Where the table's first page begins in the file."""
    ((page,),) = select(f"SELECT rootpage FROM sqlite_master WHERE name = '{table}'")
    return (page - 1) * 4096


def overwrite(start, content):
    with STORE.open("r+b") as file:
        file.seek(start)
        file.write(content)
