"""An outcome as stored: JSON in which each source text has given way to its hash."""

import hashlib
import sqlite3
from collections.abc import Callable
from dataclasses import replace

from popcorn_kit.comparisons import Comparison
from popcorn_kit.history.database import StoreError, damaged, store_path
from popcorn_kit.history.runs import CODEC, Outcome
from popcorn_kit.profiles import Profile
from popcorn_kit.records import Result, Sources


def results_of(outcome: Outcome) -> tuple[Result, ...]:
    if isinstance(outcome, Comparison):
        return outcome.results
    return (outcome.result if isinstance(outcome, Profile) else outcome,)


def save(database: sqlite3.Connection, outcome: Outcome) -> int:
    def stored(text: str) -> str:
        digest = hashlib.sha256(text.encode()).hexdigest()
        database.execute("INSERT OR IGNORE INTO texts VALUES (?, ?)", (digest, text))
        return digest

    json = CODEC.dumps(_with_texts(outcome, stored))
    return database.execute("INSERT INTO outcomes (json) VALUES (?)", (json,)).lastrowid or 0


def load(database: sqlite3.Connection, number: int) -> Outcome:
    def text_of(digest: str) -> str:
        row = database.execute("SELECT text FROM texts WHERE sha256 = ?", (digest,)).fetchone()
        if row is None or hashlib.sha256(row[0].encode()).hexdigest() != digest:
            raise damaged("a source is missing or altered")
        return str(row[0])

    row = database.execute("SELECT json FROM outcomes WHERE id = ?", (number,)).fetchone()
    try:
        return _with_texts(CODEC.loads(row[0]), text_of)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise StoreError(
            f"A run in {store_path()} is damaged, or is from a newer popcorn-kit ({error}). "
            "The store was left as it is, and its other runs may still open."
        ) from None


def _with_texts(outcome: Outcome, swap: Callable[[str], str]) -> Outcome:
    def swapped(result: Result) -> Result:
        if result.sources is None:
            return result
        files = {name: swap(text) for name, text in result.sources.files.items()}
        return replace(result, sources=Sources(files, swap(result.sources.bundle)))

    if isinstance(outcome, Comparison):
        return replace(outcome, results=(swapped(outcome.results[0]), swapped(outcome.results[1])))
    if isinstance(outcome, Profile):
        return replace(outcome, result=swapped(outcome.result))
    return swapped(outcome)
