"""Opening the history's SQLite file. A damaged, newer or foreign file is never changed."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from popcorn_kit.base.paths import make_state_path, state_folder, state_path
from popcorn_kit.errors import KitError, LinkError, unusable
from popcorn_kit.history.runs import COLUMNS, DamageError, summary_of

VERSION = 1
APPLICATION_ID = int.from_bytes(b"PKIT")
BUSY_SECONDS = 20
_FILE = "history.db"
_SUPER_JOURNAL_MARK = bytes.fromhex("d9d505f920a163d7")  # ends a journal that names another file
# A smaller file is verified before each write. In a larger one, damage is found only when read.
_MAX_VERIFIED_BYTES = 32 << 20
_SCHEMA = (
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, time TEXT NOT NULL, kind TEXT NOT NULL,
        file TEXT NOT NULL, problem TEXT NOT NULL, scoring TEXT NOT NULL, gpu TEXT,
        verdict TEXT NOT NULL, score_us REAL, source_sha256 TEXT NOT NULL,
        is_wrong INTEGER NOT NULL, outcome INTEGER NOT NULL REFERENCES outcomes,
        side INTEGER NOT NULL
    )""",
    "CREATE INDEX by_score ON runs (problem, scoring, gpu, score_us)",
    "CREATE INDEX wrong_sources ON runs (source_sha256) WHERE is_wrong",
    # The large values are kept out of `runs`, so that listing runs never reads them.
    "CREATE TABLE outcomes (id INTEGER PRIMARY KEY, sha256 TEXT NOT NULL, json TEXT NOT NULL)",
    "CREATE TABLE texts (sha256 TEXT PRIMARY KEY, text TEXT NOT NULL)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)
_FILESYSTEM_ERRORS = tuple(
    f"SQLITE_{name}" for name in ("CANTOPEN", "READONLY", "FULL", "IOERR", "PERM")
)
_REMEDY = "Move it aside to start a new history, or name another folder in POPCORN_KIT_HOME."


class StoreError(KitError):
    """The history cannot be used. Nothing in it has been changed."""


def store_path() -> Path:
    return state_folder() / _FILE


class DamagedStoreError(StoreError):
    def __init__(self, reason: object) -> None:
        super().__init__(f"{store_path()} is damaged ({reason}), and was left as it is. {_REMEDY}")
        self.reason = str(reason)


@contextmanager
def reading() -> Iterator[sqlite3.Connection]:
    """Open the history for reading. If there is none yet, yield an empty one in memory."""
    with _as_store_errors():
        if store_path().exists():
            # Not read-only: after a killed write, SQLite must be able to roll back.
            with closing(_connect("rw")) as database:
                if not _is_empty(database):
                    yield database
                    return
        with closing(sqlite3.connect(":memory:")) as database:
            _create(database)
            yield database


@contextmanager
def writing() -> Iterator[sqlite3.Connection]:
    """Open one write transaction, with SQLite's default journal, which works on network drives."""
    with _as_store_errors():
        make_state_path()
        with closing(_connect("rwc")) as database:
            database.execute("BEGIN IMMEDIATE")
            if _is_empty(database):
                _create(database)
            elif store_path().stat().st_size < _MAX_VERIFIED_BYTES:
                _verify(database)
            yield database
            database.execute("COMMIT")


def has_table(database: sqlite3.Connection, name: str) -> bool:
    """Whether a table exists. Some are created on first use, and older kits ignore those."""
    return bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchone())


def _connect(mode: str) -> sqlite3.Connection:
    for suffix in ("", "-journal", "-wal", "-shm"):
        state_path(f"{_FILE}{suffix}")  # raises if it is a link
    _refuse_foreign_journal(state_path(f"{_FILE}-journal"))
    if store_path().is_file() and store_path().stat().st_size == 1:
        raise DamageError("it has one byte")  # SQLite would treat it as empty
    address = f"{store_path().absolute().as_uri()}?mode={mode}"
    return sqlite3.connect(address, uri=True, timeout=BUSY_SECONDS, isolation_level=None)


def _refuse_foreign_journal(journal: Path) -> None:
    """SQLite deletes the super-journal that a journal names. The kit's own never name one."""
    with suppress(FileNotFoundError), journal.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - len(_SUPER_JOURNAL_MARK), 0))
        if file.read() == _SUPER_JOURNAL_MARK:
            raise StoreError(f"{journal} is another program's, and was left as it is. Remove it.")


def _is_empty(database: sqlite3.Connection) -> bool:
    """Whether the database is blank. Raises unless it is blank or a history of this version."""
    owner, version, tables = database.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if (owner, version, tables) == (0, 0, 0):
        return True
    if owner != APPLICATION_ID:
        raise StoreError(f"{store_path()} is another program's, and was left as it is. {_REMEDY}")
    if version > VERSION:
        raise StoreError(
            f"{store_path()} has format {version}, from a newer popcorn-kit; this one knows "
            f"{VERSION}. It was left as it is. Upgrade, or name another folder in POPCORN_KIT_HOME."
        )
    if version != VERSION:
        raise DamageError(f"it claims format {version}")
    return False


def _verify(database: sqlite3.Connection) -> None:
    (report,) = database.execute("PRAGMA quick_check(1)").fetchone()
    if report != "ok":
        raise DamageError(report.rpartition("\n")[2])
    for row in database.execute(f"SELECT {COLUMNS} FROM runs"):
        summary_of(row)


def _create(database: sqlite3.Connection) -> None:
    for statement in _SCHEMA:
        database.execute(statement)


@contextmanager
def _as_store_errors() -> Iterator[None]:
    try:
        yield
    except (DamageError, UnicodeDecodeError) as error:
        raise DamagedStoreError(error) from None
    except LinkError as error:
        raise StoreError(str(unusable(error))) from None
    except (sqlite3.Error, OSError) as error:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith("SQLITE_BUSY"):
            message = f"Another program has kept {store_path()} locked for {BUSY_SECONDS} s."
            raise StoreError(f"{message} Close it, and try again.") from None
        if isinstance(error, sqlite3.Error) and not code.startswith(_FILESYSTEM_ERRORS):
            raise DamagedStoreError(error) from None
        raise StoreError(
            f"Cannot use {store_path()}: {getattr(error, 'strerror', None) or error}. "
            "Make room or fix the permissions, or name another folder in POPCORN_KIT_HOME."
        ) from None
