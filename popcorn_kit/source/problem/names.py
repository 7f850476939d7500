"""Finding a problem by its name, its board or its path."""

from difflib import get_close_matches
from pathlib import Path

from popcorn_kit.errors import KitError
from popcorn_kit.source.problem.definition import Problem
from popcorn_kit.source.problem.execbench import definition_at, load_execbench
from popcorn_kit.source.problem.folders import (
    AbsentFileError,
    built_in_named,
    built_in_problems,
    load_problem,
)
from popcorn_kit.source.problem.kernelbench import load_kernelbench
from popcorn_kit.source.problem.registry import added_entries, added_paths

_UPSTREAM = "https://github.com/gpu-mode/reference-kernels"


def problem_named(name: str) -> Problem | None:
    """The problem with this name. Built-in ones win: their contract allows the strictest checks."""
    return built_in_named(name) or _added(name)


def problem_of_board(name: str) -> Problem | None:
    """The problem for a header's board name.

    An added problem on that board wins over a built-in one that only has a folder of that name.
    """
    named = problem_named(name)
    if named is None or named.header_name == name.lower():
        return named
    return next((each.load() for each in added_entries() if each.board == name.lower()), named)


def find_problem(name_or_folder: str) -> Problem:
    """The problem with this name or at this path. Raises KitError if there is none."""
    problem = (
        built_in_named(name_or_folder)
        or _added_or_at(name_or_folder)
        or problem_of_folder(name_or_folder)
    )
    if problem:
        return problem
    raise KitError(
        f"Unknown problem {name_or_folder!r}.{_hint(name_or_folder)} Choose {known_names()}, "
        f"or a folder with a task.yml. `pk problems add {_UPSTREAM}` adds all of GPU MODE's."
    )


def problem_of_folder(name: str) -> Problem | None:
    """The problem whose folder in reference-kernels has this name, such as cholesky_py.

    Two sets may share a folder name. Then it means the board that is still open.
    """
    name = name.lower().rstrip("/")
    if built_in := [each for each in built_in_problems() if each.upstream_folder == name]:
        return built_in[0]
    # The newest checkout comes first, and hides another's problem of the same name.
    found = {e.name: e for e in reversed(added_entries()) if e.path.name.lower() == name}
    chosen = [entry for entry in found.values() if not entry.has_ended] or list(found.values())
    if len(chosen) > 1:
        names = " or ".join(sorted(entry.name for entry in chosen))
        raise KitError(f"Several problems have the folder {name}. Choose with --problem: {names}.")
    return chosen[0].load() if chosen else None


def problem_at(path: Path) -> Problem | None:
    """The problem in a folder or a file. For a copied task.yml, the original problem."""
    folder = path.parent if path.name == "task.yml" else path
    if not (folder / "task.yml").is_file():
        if file := definition_at(path):
            return load_execbench(file)
        return load_kernelbench(path) if path.suffix.lower() == ".py" and path.is_file() else None
    try:
        return load_problem(folder)
    except AbsentFileError:
        if original := problem_of_folder(folder.resolve().name):
            return original
        raise


def known_names() -> str:
    """The built-in problems' names, for an error message."""
    names = ", ".join(problem.name for problem in built_in_problems())
    return f"{names} (`pk problems` lists more)" if added_paths() else names


def _added(name: str) -> Problem | None:
    return next((entry.load() for entry in added_entries() if entry.answers_to(name)), None)


def _added_or_at(name: str) -> Problem | None:
    """The added problem or the path `name`. Raise if both exist: a clone could shadow the first."""
    at_path = problem_at(Path(name))
    if at_path and "/" in name:
        return at_path
    added = _added(name)
    if at_path and added and at_path.location != added.location:
        raise KitError(
            f"{name} is both an added problem and a path here. Write {added.location} or ./{name}."
        )
    return added or at_path


def _hint(name: str) -> str:
    if Path(name).is_dir():
        return " That folder has no task.yml or definition.json of its own."
    if gone := [place for place in added_paths() if not place.exists()]:
        return f" {gone[0]} was added, but is no longer there."
    close = get_close_matches(name.lower(), [entry.name for entry in added_entries()], 1)
    return f" Did you mean {close[0]}?" if close else ""
