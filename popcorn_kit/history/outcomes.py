"""Saving and loading outcomes: JSON in which each source text is replaced by its hash."""

import hashlib
import sqlite3
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from popcorn_kit.history.database import StoreError, store_path
from popcorn_kit.history.runs import CODEC, DamageError, Outcome
from popcorn_kit.model.comparison import Comparison
from popcorn_kit.model.profile import Profile
from popcorn_kit.model.result import Result, Sources
from popcorn_kit.model.tuning import Tuning


def save(database: sqlite3.Connection, outcome: Outcome) -> int:
    """Insert an outcome and its source texts, and return the outcome's row id."""

    def store_text(text: str) -> str:
        digest = digest_of(text)
        database.execute("INSERT OR IGNORE INTO texts VALUES (?, ?)", (digest, text))
        _load_text(database, digest)  # raises if an existing copy is damaged
        return digest

    json = CODEC.dumps(_map_texts(outcome, store_text))
    added = database.execute("INSERT INTO outcomes VALUES (NULL, ?, ?)", (digest_of(json), json))
    return added.lastrowid or 0


def load(database: sqlite3.Connection, number: int) -> Outcome:
    row = database.execute("SELECT sha256, json FROM outcomes WHERE id = ?", (number,)).fetchone()
    return _map_texts(decoded(verified(row, "its record")), partial(_load_text, database))


def decoded(json: str) -> Any:
    """Decode a record whose hash is verified, so that a failure can only mean a newer format."""
    try:
        return CODEC.loads(json)
    except (KeyError, TypeError, ValueError) as error:
        message = (
            f"{store_path()} has a run from a newer popcorn-kit ({error}). Upgrade to read it."
        )
        raise StoreError(message) from None


def _load_text(database: sqlite3.Connection, digest: str) -> str:
    row = database.execute("SELECT sha256, text FROM texts WHERE sha256 = ?", (digest,)).fetchone()
    return verified(row, "a source")


def verified(row: tuple[object, object] | None, what: str) -> str:
    """Return the text of a (sha256, text) row. Raises DamageError if it is missing or altered."""
    digest, text = row or (None, None)
    if not isinstance(text, str) or digest_of(text) != digest:
        raise DamageError(f"{what} is missing or altered")
    return text


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _map_texts(outcome: Outcome, swap: Callable[[str], str]) -> Outcome:
    """Return the outcome with `swap` applied to each of its source texts."""

    def swapped_texts(sources: Sources | None) -> Sources | None:
        files = {name: swap(text) for name, text in sources.files.items()} if sources else {}
        return sources and replace(sources, files=files, bundle=swap(sources.bundle))

    def swapped(result: Result) -> Result:
        return replace(result, sources=swapped_texts(result.sources))

    if isinstance(outcome, Tuning):
        outcome = replace(outcome, base_sources=swapped_texts(outcome.base_sources))
    if isinstance(outcome, Comparison):
        return replace(outcome, results=(swapped(outcome.results[0]), swapped(outcome.results[1])))
    if isinstance(outcome, Profile | Tuning):
        return replace(outcome, result=swapped(outcome.result))
    return swapped(outcome)
