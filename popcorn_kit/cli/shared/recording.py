"""Recording a command's outcome. A history error only warns, and never changes the verdict."""

from dataclasses import dataclass
from typing import Any

from popcorn_kit.cli.shared.console import err, out, warn
from popcorn_kit.history import Recorded, record
from popcorn_kit.history.changes import Change
from popcorn_kit.history.runs import Outcome
from popcorn_kit.model.result import Result
from popcorn_kit.render.changes import case_json, change_json
from popcorn_kit.render.history import best_run_json, show_standing
from popcorn_kit.render.json_view import result_json
from popcorn_kit.render.results import show_result
from popcorn_kit.render.text import say


@dataclass(frozen=True)
class Recorder:
    kind: str  # the command
    note: str | None
    json: bool
    brief: bool = False

    def record(self, outcome: Outcome) -> list[Recorded]:
        try:
            return record(self.kind, outcome, self.note)
        except Exception as error:  # a damaged history can raise anything
            warn(f"This run was not recorded. {error}")
            return []

    def record_and_announce(self, outcome: Outcome) -> list[int]:
        """Record a comparison, profile or search, and print and return its run numbers."""
        runs = [each.run.id for each in self.record(outcome)]
        if runs and not self.json:
            say(err, (f"Recorded as {' and '.join(f'run {run}' for run in runs)}.", "dim"))
        return runs

    def record_and_show(self, result: Result, is_complete: bool = True) -> Recorded | None:
        """Record a complete result, and only then show it, since printing can fail."""
        recorded = next(iter(self.record(result)), None) if is_complete else None
        if not self.json:
            show_result(out, result, all_cases=self.kind == "bench")
        if recorded and not self.json:
            show_standing(out, recorded)
        return recorded


def recorded_json(result: Result, recorded: Recorded | None) -> dict[str, Any]:
    """Return a result's JSON, with its run number and the best earlier run."""
    best = recorded and recorded.best and best_run_json(recorded.best)
    change = recorded and recorded.to_files_best and _change(recorded.to_files_best)
    return {
        **result_json(result),
        "run": recorded and recorded.run.id,
        "best": best,
        "change": change,
        "slower": _slower(recorded.change if recorded else None),
    }


def _slower(change: Change | None) -> list[dict[str, Any]]:
    if change is None:
        return []
    return [{**case_json(*case), "run": change.before.run.id} for case in change.hidden_losses]


def _change(change: Change) -> dict[str, Any]:
    fields = change_json(change)
    names = "run", "score_us", "ratio", "within_noise", "own"
    return {name: fields[name] for name in names if name in fields}
