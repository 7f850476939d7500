"""A search's trials, kept as they come, so that the next search can go on from them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from popcorn_kit.history.database import StoreError, has_table, reading, writing
from popcorn_kit.history.outcomes import decoded, digest_of, verified
from popcorn_kit.history.runs import CODEC
from popcorn_kit.model.tuning import Trial

_TABLE = """CREATE TABLE IF NOT EXISTS trials (
    study TEXT NOT NULL, knobs TEXT NOT NULL, sha256 TEXT NOT NULL, json TEXT NOT NULL,
    PRIMARY KEY (study, knobs)
)"""


@dataclass
class Journal:
    """Trouble with the store is told once, and never costs a search."""

    resumes: bool = True
    on_trouble: Callable[[StoreError], None] = lambda error: None
    is_kept: bool = True
    _study: str = ""
    _unsaved: list[Trial] = field(default_factory=list)

    def open(self, study: str) -> list[Trial]:
        """The trials that the study has had so far."""
        self._study = study
        try:
            return _stored(study) if self.is_kept and self.resumes else []
        except StoreError as error:
            self._give_up(error)
            return []

    def add(self, trial: Trial) -> None:
        if trial.status != "not-run":  # the machine's fault, so worth another try
            self._unsaved.append(trial)

    def flush(self) -> None:
        if not (self.is_kept and self._unsaved):
            return
        try:
            with writing() as database:
                database.execute(_TABLE)
                for trial in self._unsaved:
                    knobs, text = json.dumps(trial.knobs, sort_keys=True), CODEC.dumps(trial)
                    row = self._study, knobs, digest_of(text), text
                    database.execute("INSERT OR REPLACE INTO trials VALUES (?, ?, ?, ?)", row)
        except StoreError as error:
            self._give_up(error)
        self._unsaved.clear()

    def _give_up(self, error: StoreError) -> None:
        self.is_kept = False
        self.on_trouble(error)


def _stored(study: str) -> list[Trial]:
    with reading() as database:
        if not has_table(database, "trials"):
            return []
        query = "SELECT sha256, json FROM trials WHERE study = ? ORDER BY rowid"
        return [decoded(verified(row, "a trial")) for row in database.execute(query, (study,))]
