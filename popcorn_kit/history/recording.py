"""Adding an outcome to the history."""

import sqlite3
from dataclasses import dataclass
from datetime import UTC, datetime

from popcorn_kit.history import outcomes
from popcorn_kit.history.database import writing
from popcorn_kit.history.queries import History, storable
from popcorn_kit.history.runs import Outcome, Summary
from popcorn_kit.model.result import Result

# These can be the fault of a busy machine, or of an option.
_OF_CIRCUMSTANCE = ("timeout", "out-of-memory", "interrupted")


@dataclass(frozen=True)
class Recorded:
    run: Summary
    best: Summary | None  # the best earlier run of this problem on this GPU
    wrong: Summary | None  # the first run, this or an earlier one, in which this source was wrong


def record(kind: str, outcome: Outcome) -> list[Recorded]:
    """A comparison makes two runs. Raises StoreError if the store cannot be used."""
    with writing() as database:
        history = History(database)
        runs = insert(database, kind, outcome)
        return [Recorded(run, history.best_before(run), history.first_wrong(run)) for run in runs]


def insert(database: sqlite3.Connection, kind: str, outcome: Outcome) -> list[Summary]:
    stored, now = outcomes.save(database, outcome), datetime.now(UTC).isoformat(timespec="seconds")
    runs = []
    for side, result in enumerate(outcomes.results_of(outcome)):
        gpu = result.environment.name if result.environment else None
        names = storable(result.file), storable(result.problem), result.scoring, gpu
        columns = now, kind, *names, result.verdict, result.score_us, result.source_sha256
        values = (*columns, _is_wrong(result), stored, side)
        added = database.execute(f"INSERT INTO runs VALUES (NULL{', ?' * len(values)})", values)
        runs.append(Summary(added.lastrowid or 0, *columns))
    return runs


def _is_wrong(result: Result) -> bool:
    """A failed build or import may be the machine's, and shows again anyway if it is not."""
    failures = [each for each in result.findings if each.effect == "fail" and each.case]
    return any(f.code not in _OF_CIRCUMSTANCE and not f.is_a_kill for f in failures)
