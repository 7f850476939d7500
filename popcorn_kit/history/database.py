"""Opening the history's SQLite file. A damaged, newer or foreign file is never changed."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path

from popcorn_kit.base.paths import make_state_path, state_folder, state_path
from popcorn_kit.errors import KitError, LinkError, unusable
from popcorn_kit.history import format_1, schema
from popcorn_kit.history.runs import COLUMNS, TABLES, DamageError, summary_of

BUSY_SECONDS = 20
_UPGRADE_BYTES_PER_S = 4e6  # the slowest rate to expect, on a busy machine
_FILE = "history.db"
_SUPER_JOURNAL_MARK = bytes.fromhex("d9d505f920a163d7")  # ends a journal that names another file
# A smaller file is verified before each write. In a larger one, damage is found only when read.
_MAX_VERIFIED_BYTES = 32 << 20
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
    with _as_store_errors(), closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
        if store_path().exists():
            # Not read-only: after a killed write, SQLite must be able to roll back.
            with closing(_connect("rw")) as database:
                if _format_of(database) == 1:
                    with suppress(StoreError), _as_store_errors():
                        _upgrade(database)
                if _format_of(database) == schema.VERSION:
                    yield database
                    return
                database.backup(copy)
        if _format_of(copy) == 1:  # the file is damaged, or its disk is read-only or full
            format_1.upgrade(copy)
        elif _format_of(copy) is None:
            schema.create(copy)
        yield copy


@contextmanager
def writing() -> Iterator[sqlite3.Connection]:
    """Open one write transaction, with SQLite's default journal, which works on network drives."""
    with _as_store_errors():
        make_state_path()
        with closing(_connect("rwc")) as database:
            if _format_of(database) == 1:
                _upgrade(database)
            database.execute("BEGIN IMMEDIATE")
            if _format_of(database) is None:
                schema.create(database)
            elif store_path().stat().st_size < _MAX_VERIFIED_BYTES:
                _verify_structure(database)
                for row in database.execute(f"SELECT {COLUMNS} FROM {TABLES}"):
                    summary_of(row)
            yield database
            database.execute("COMMIT")


def _upgrade(database: sqlite3.Connection) -> None:
    """Upgrade a file of format 1 in one transaction, and keep a copy of it."""
    folder = store_path().parent
    draft = folder / "history-format-1.draft"
    with database:  # rolls back after an error
        database.execute("BEGIN IMMEDIATE")
        if _format_of(database) != 1:  # another command has upgraded it meanwhile
            return
        _verify_structure(database)
        # An earlier backup may be of another history, so it is never replaced.
        names = (folder / f"history-format-1{f'.{n}' if n else ''}.db" for n in count())
        backup = next(path for path in names if not os.path.lexists(path))
        try:
            _copy_store(draft)
            format_1.upgrade(database)
            draft.rename(backup)
            database.execute("COMMIT")
        except (sqlite3.Error, OSError):  # or each failed attempt would fill the disk further
            draft.unlink(missing_ok=True)
            backup.unlink(missing_ok=True)
            raise


def _copy_store(copy: Path) -> None:
    """Copy the history through SQLite. Opening and closing it otherwise would drop our lock."""
    copy.unlink(missing_ok=True)  # a killed upgrade leaves one
    copy.touch(store_path().stat().st_mode & 0o666, exist_ok=False)
    with closing(_connect("ro")) as source, closing(sqlite3.connect(copy)) as target:
        target.execute("PRAGMA journal_mode = OFF")
        source.backup(target)


def _connect(mode: str) -> sqlite3.Connection:
    for suffix in ("", "-journal", "-wal", "-shm"):
        state_path(f"{_FILE}{suffix}")  # raises if it is a link
    _refuse_foreign_journal(state_path(f"{_FILE}-journal"))
    if store_path().is_file() and store_path().stat().st_size == 1:
        raise DamageError("it has one byte")  # SQLite would treat it as empty
    address = f"{store_path().absolute().as_uri()}?mode={mode}"
    return sqlite3.connect(address, uri=True, timeout=_lock_seconds(), isolation_level=None)


def _lock_seconds() -> float:
    """How long to wait for a lock: long enough for another command to upgrade the file."""
    size = store_path().stat().st_size if store_path().exists() else 0
    return max(BUSY_SECONDS, size / _UPGRADE_BYTES_PER_S)


def _refuse_foreign_journal(journal: Path) -> None:
    """Refuse a journal that names a super-journal, since SQLite would delete that file."""
    with suppress(FileNotFoundError), journal.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - len(_SUPER_JOURNAL_MARK), 0))
        if file.read() == _SUPER_JOURNAL_MARK:
            raise StoreError(f"{journal} is another program's, and was left as it is. Remove it.")


def _format_of(database: sqlite3.Connection) -> int | None:
    """The history's format, or None if the database is blank. Raises if the kit cannot read it."""
    owner, version, tables = database.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if (owner, version, tables) == (0, 0, 0):
        return None
    if owner != schema.APPLICATION_ID:
        raise StoreError(f"{store_path()} is another program's, and was left as it is. {_REMEDY}")
    if version > schema.VERSION:
        raise StoreError(
            f"{store_path()} has format {version}, from a newer popcorn-kit; this one knows "
            f"{schema.VERSION}. It was left as it is. "
            "Upgrade, or name another folder in POPCORN_KIT_HOME."
        )
    if version < 1:
        raise DamageError(f"it claims format {version}")
    return int(version)


def _verify_structure(database: sqlite3.Connection) -> None:
    (report,) = database.execute("PRAGMA quick_check(1)").fetchone()
    if report != "ok":
        raise DamageError(report.rpartition("\n")[2])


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
            message = f"Another program has kept {store_path()} locked for {_lock_seconds():.0f} s."
            raise StoreError(f"{message} Close it, and try again.") from None
        if isinstance(error, sqlite3.Error) and not code.startswith(_FILESYSTEM_ERRORS):
            raise DamagedStoreError(error) from None
        raise StoreError(
            f"Cannot use {store_path()}: {getattr(error, 'strerror', None) or error}. "
            "Make room or fix the permissions, or name another folder in POPCORN_KIT_HOME."
        ) from None
