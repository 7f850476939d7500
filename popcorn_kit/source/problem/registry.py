"""The checkouts, folders and files that the user has added, and the problems in them.

Only their paths are stored. They are searched on each use, so a `git pull` takes effect at once.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from filelock import FileLock

from popcorn_kit.base import trust
from popcorn_kit.base.files import write_atomically
from popcorn_kit.base.paths import make_state_path, state_folder, state_path
from popcorn_kit.errors import KitError
from popcorn_kit.source.problem.boards import board_of, is_past
from popcorn_kit.source.problem.definition import Problem, as_header_name
from popcorn_kit.source.problem.execbench import (
    DEFINITION_FILE,
    definition_at,
    load_execbench,
    name_in,
)
from popcorn_kit.source.problem.folders import folder_name, load_problem
from popcorn_kit.source.problem.kernelbench import file_name, is_kernelbench, load_kernelbench

_FILE = "problems.json"
_MAX_DEPTH, _MAX_FOLDERS = 4, 5000


@dataclass(frozen=True)
class FoundProblem:
    """A problem that has been found, but not yet read."""

    path: Path
    name: str
    board: str | None = None
    has_ended: bool = False
    added_as: Path | None = field(default=None, compare=False)  # if the state folder lists it

    def answers_to(self, name: str) -> bool:
        """Whether `name` is its name, its board, or the end of its path, as in pmpp_v2/sort_py."""
        names = (self.name, self.board or self.name, f"{self.path.parent.name}/{self.path.name}")
        return as_header_name(name) in map(as_header_name, names)

    def load(self) -> Problem:
        if self.added_as:
            require_chosen_place(self.added_as)
        if (self.path / "task.yml").is_file():
            return load_problem(self.path)
        file = definition_at(self.path)
        return load_execbench(file) if file else load_kernelbench(self.path)


def require_chosen_place(place: Path) -> None:
    confirm = ["problems", "add", str(place)]
    otherwise = "Their code would run. `pk problems remove` on that path drops them."
    trust.require_chosen("problems", str(place), "adds the problems in", confirm, otherwise)


def added_paths() -> list[Path]:
    """The added paths, newest first. If two have a problem of the same name, the first wins."""
    if not (state_folder() / _FILE).exists():
        return []
    file = state_path(_FILE)
    try:
        return [(file.parent / place).resolve() for place in json.loads(file.read_bytes())["added"]]
    except (ValueError, KeyError, TypeError):
        raise KitError(f"{file} is damaged. Delete it, and add the problems again.") from None


@contextmanager
def editing_paths() -> Iterator[list[Path]]:
    """Yield the added paths under a lock, and save the list as the caller leaves it."""
    folder = make_state_path().resolve()
    with FileLock(state_path(f"{_FILE}.lock")):
        places = added_paths()
        yield places
        # Paths inside the workspace are stored as relative ones, so that it can be moved.
        stored = [
            os.path.relpath(place, folder) if place.is_relative_to(folder.parent) else str(place)
            for place in dict.fromkeys(places)
        ]
        write_atomically(
            folder / _FILE, json.dumps({"schema": 1, "added": stored}, indent=1).encode()
        )


def added_entries() -> list[FoundProblem]:
    found = (replace(each, added_as=place) for place in added_paths() for each in entries_in(place))
    return list(dict.fromkeys(found))


def entries_in(place: Path) -> list[FoundProblem]:
    """The problems under a path: its task.yml folders and definitions, or else KernelBench's."""
    if place.is_file() and definition_at(place):
        return [_definition_entry(place)]
    if place.is_file():
        return [FoundProblem(place, file_name(place))] if place.suffix.lower() == ".py" else []
    tasks, definitions, scripts = [], [], []
    for count, (folder, subfolders, names) in enumerate(os.walk(place)):
        if count >= _MAX_FOLDERS:
            raise KitError(f"{place} has more than {_MAX_FOLDERS:,} folders. Name one inside it.")
        is_task = "task.yml" in names
        if is_task:
            tasks.append(Path(folder))
        files = [Path(folder, name) for name in sorted(names)]
        scripts += files
        definitions += (
            [] if is_task else [f for f in files if f.suffix == ".json" and definition_at(f)]
        )
        is_leaf = is_task or len(Path(folder).parts) - len(place.parts) >= _MAX_DEPTH
        is_venv = "pyvenv.cfg" in names
        subfolders[:] = [] if is_leaf or is_venv else sorted(n for n in subfolders if n[0] != ".")
    if not (tasks or definitions):
        # Prefer the level* folders: KernelBench's checkout also has example models for its prompts.
        levels = [path for path in scripts if path.parent.name.startswith("level")]
        return [
            FoundProblem(path, file_name(path))
            for path in filter(is_kernelbench, levels or scripts)
        ]
    return [*map(_folder_entry, tasks), *map(_definition_entry, definitions)]


def _definition_entry(file: Path) -> FoundProblem:
    return FoundProblem(file.parent if file.name == DEFINITION_FILE else file, name_in(file))


def _folder_entry(folder: Path) -> FoundProblem:
    try:
        board = board_of(folder)
    except KitError:  # reported when this problem is loaded, so that others still work
        board = None
    if board is None:
        return FoundProblem(folder, folder_name(folder, board))
    return FoundProblem(folder, folder_name(folder, board), board.name, is_past(board.deadline))
