"""Reading a problem's folder, in upstream's format."""

import math
import re
from difflib import get_close_matches
from pathlib import Path
from symtable import symtable
from typing import Any

from popcorn_kit.base.cuda.gpus import SM
from popcorn_kit.base.paths import data_folder
from popcorn_kit.errors import KitError
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.stats import RANKINGS
from popcorn_kit.source.problem.boards import BoardListing, board_of, read_yaml, words
from popcorn_kit.source.problem.definition import SERVER_TIMEOUT, Evaluator, Problem
from popcorn_kit.source.problem.revisions import revision_of

MODULES = ("task.py", "inputs.py", "reference.py")  # required in a folder with a contract
_SUBMISSION_PLACEHOLDER = "@SUBMISSION@"
_TIMEOUT_KEYS = {"test": "test", "benchmark": "benchmark", "leaderboard": "ranked"}
_OPTIONAL_KEYS = ("ranking_by", "multi_gpu", *(f"{key}_timeout" for key in _TIMEOUT_KEYS.values()))
_PLAIN_NAME = re.compile(r"(?!\.\.?\Z)[^/\\\0]{1,200}")
_EXAMPLE_HINT = "`pk problems new NAME` writes a working example to compare with."
_MAX_LIST = 1000  # the longest list that a case may have as a value


class _TaskFileError(Exception):
    """A mistake in a task.yml. The message continues a sentence that starts with its path."""


class AbsentFileError(KitError):
    """A task.yml lists a file that is not there, as when it was copied beside a submission."""


def load_problem(folder: Path) -> Problem:
    folder = folder.resolve()
    task = read_yaml(folder / "task.yml")
    try:
        return _problem(folder, task, board_of(folder))
    except _TaskFileError as error:
        reason = f"{error}. {_EXAMPLE_HINT}"
    except KeyError as error:
        reason = f"lacks the key {error}. {_EXAMPLE_HINT}"
    except (TypeError, ValueError, AttributeError) as error:
        reason = (
            "needs a description, files (each with a name and a source), tests and benchmarks. "
            f"Reading it failed with: {error}"
        )
    raise KitError(f"{folder / 'task.yml'} {reason}")


def built_in_problems() -> list[Problem]:
    return list(map(load_problem, _built_in_folders()))


def built_in_named(name: str) -> Problem | None:
    """The built-in problem that has this name or board. The others are not read."""
    for folder in _built_in_folders():
        if name.lower() in (each.name.lower() for each in (folder, board_of(folder)) if each):
            return load_problem(folder)
    return None


def folder_name(folder: Path, board: BoardListing | None) -> str:
    """The name of the problem in a folder: usually its board's.

    Without a board, or with an inputs.py like the built-in problems, it is the folder's name. A
    board name that a built-in problem already uses gets the parent folder's name as a prefix.
    """
    if board is None or (folder / "inputs.py").is_file():
        return folder.name
    built_in = _built_in_folders()
    taken = [each.name for each in (*built_in, *map(board_of, built_in)) if each]
    name = board.name.replace("/", "-")
    return f"{folder.parent.name}-{name}" if name in taken else name


def _built_in_folders() -> list[Path]:
    return [task.parent for task in sorted(data_folder("problems").glob("*/task.yml"))]


def _problem(folder: Path, task: dict[str, Any], board: BoardListing | None) -> Problem:
    if str(task.get("lang", "py")).lower() != "py":
        raise _TaskFileError("is not `lang: py`, the only kind that the kit runs")
    if (ranking_by := str(task.get("ranking_by", "last")).lower()) not in RANKINGS:
        raise _TaskFileError(f"must rank by one of {', '.join(RANKINGS)}")
    files, slot = _files(folder, task["files"])
    timeouts = {phase: _timeout(task, f"{key}_timeout") for phase, key in _TIMEOUT_KEYS.items()}
    tests, benchmarks = (tuple(map(dict, task[key])) for key in ("tests", "benchmarks"))
    if not (tests and benchmarks):
        raise _TaskFileError("needs at least one test and one benchmark")
    main = (task.get("config") or {}).get("main")
    has_contract = _declares_contract(task, files, has_evaluator=main in files)
    if has_contract and (missing := [name for name in MODULES if name not in files]):
        raise _TaskFileError(f"does not list {' or '.join(missing)}, which a contract needs")
    if has_contract and not all(isinstance(c.get("seed"), int) for c in (*tests, *benchmarks)):
        raise _TaskFileError("needs a seed in each case")
    if main not in files and "reference.py" not in files:
        raise _TaskFileError(
            "does not list reference.py, nor an evaluator under the name in config.main"
        )
    evaluator = None
    if main in files:
        _refuse_typos(task)
        tests, benchmarks = (tuple(map(_as_printed, cases)) for cases in (tests, benchmarks))
        sizes = [int(case["world_size"]) for case in (*tests, *benchmarks) if task.get("multi_gpu")]
        seed = None if task.get("seed") is None else int(task["seed"])
        calls = any(b"custom_kernel" in path.read_bytes() for path in files.values())
        code = files[main].read_bytes()
        captures = b"torch.cuda.graph(" in code
        evaluator = Evaluator(main, timeouts, slot, seed, max(sizes, default=0), calls, captures)
        ranking_by = effective_ranking(ranking_by, code)
    return Problem(
        name=folder_name(folder, board),
        board=board.name if board else None,
        gpus=(board.gpus if board else ()) or words(task.get("gpus")) or tuple(SM),
        description=str(task["description"]).strip(),
        files=files,
        tests=tests,
        benchmarks=benchmarks,
        ranking_by=ranking_by,
        test_timeout=timeouts["test"],
        has_contract=has_contract,
        evaluator=evaluator,
        location=folder,
        revision=revision_of(files, tests),
        adapters=adapters_in(folder),
        deadline=board.deadline if board else None,
        upstream_folder=task.get("upstream_folder"),
        upstream_files={n: str(digest) for n, digest in task.get("upstream_files", {}).items()},
        tolerance_note=" ".join(str(task.get("tolerance_note") or "").split()),
    )


def effective_ranking(declared: str, evaluator_code: bytes) -> str:
    """The oldest evaluators report only their last case, whatever task.yml says."""
    return "last" if b"benchmark(tests[-1], True" in evaluator_code else declared


def adapters_in(folder: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted(folder.glob("adapters/*.py"))}


def _files(folder: Path, entries: list[dict[str, Any]]) -> tuple[dict[str, Path], str]:
    """The problem's files by staged name, and the name under which the submission is staged."""
    files, slot = {}, "submission.py"
    for entry in entries:
        name, source = entry["name"], entry["source"]
        if not (isinstance(name, str) and _PLAIN_NAME.fullmatch(name)):
            raise _TaskFileError(f"stages {str(name)[:200]!r}, which is not a plain file name")
        if source == _SUBMISSION_PLACEHOLDER:
            slot = name
        elif (folder / source).is_file():
            files[name] = folder / source
        else:
            raise AbsentFileError(
                f"{folder / 'task.yml'} lists {folder / source}, which does not exist. If it is a "
                "copy, add its checkout with `pk problems add`, and name it with --problem."
            )
    return files, slot


def _refuse_typos(task: dict[str, Any]) -> None:
    """Reject near misses of the optional keys. Other unknown keys may be new server features."""
    absent = [key for key in _OPTIONAL_KEYS if key not in task]
    for key in task.keys() - set(_OPTIONAL_KEYS):
        if close := get_close_matches(str(key).lower(), absent, 1, cutoff=0.82):
            raise _TaskFileError(f"has the key {key}, where {close[0]} seems to be meant")


def _timeout(task: dict[str, Any], key: str) -> float:
    seconds = float(task.get(key, SERVER_TIMEOUT))
    if not 0 < seconds < math.inf:
        raise _TaskFileError(f"must give {key} as a positive number of seconds")
    return seconds


def _declares_contract(task: dict[str, Any], files: dict[str, Path], has_evaluator: bool) -> bool:
    """The key `contract` decides. A task.yml without it declares one by the contract's modules."""
    if "contract" in task:
        if not isinstance(task["contract"], bool):
            raise _TaskFileError("must give contract as true or false")
        return task["contract"]
    if "inputs.py" not in files or not has_evaluator:
        return "inputs.py" in files
    # Beside an evaluator, inputs.py may be just one of the evaluator's helpers.
    try:
        code = files["task.py"].read_text("utf-8-sig", "replace")
        return "SHAPE_STEPS" in symtable(code, "task.py", "exec").get_identifiers()
    except (KeyError, SyntaxError):
        return False


def _as_printed(case: dict[Any, Any]) -> Spec:
    """The server prints each value, so a YAML false reaches the evaluator as the word False."""
    for key, value in case.items():
        members = value if isinstance(value, list) else [value]
        if len(members) > _MAX_LIST or any(isinstance(each, list | dict) for each in members):
            raise _TaskFileError(f"must give {key} as a number, a word or a short list of them")
    return {str(key): value if type(value) is int else str(value) for key, value in case.items()}
