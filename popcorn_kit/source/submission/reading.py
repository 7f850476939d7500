"""Reading a submission, and working out which problem it is for."""

from contextlib import suppress
from pathlib import Path

from popcorn_kit.base.cuda.source_text import SOURCE_SUFFIXES
from popcorn_kit.errors import KitError
from popcorn_kit.model.findings import Finding
from popcorn_kit.source.problem import (
    Problem,
    find_problem,
    known_names,
    problem_at,
    problem_named,
    problem_of_board,
    problem_of_folder,
)
from popcorn_kit.source.problem.execbench import as_name, definition_at, load_execbench, name_in
from popcorn_kit.source.submission.adapters import adapter_for, site_of
from popcorn_kit.source.submission.headers import intended_directives
from popcorn_kit.source.submission.limits import UnusableError, as_read, clean_text, read_bytes
from popcorn_kit.source.submission.record import Submission, try_bundle, why_unreadable


def read_submission(path: Path, problem: str | None = None) -> Submission:
    """Read and bundle a file. Without `problem`, its header or its folder names the problem."""
    _require_file(path)
    if path.suffix.lower() == ".json":
        return _read_solution(path, problem)
    raw = read_bytes(path)
    source = as_read(raw.decode(errors="replace"))
    flaw, is_python = why_unreadable(raw, path), path.suffix.lower() == ".py"
    may_be_solution = "PYBIND11_MODULE" in source or intended_directives(source)
    has_entry = is_python or site_of(path, source)
    if has_entry or problem or may_be_solution or definition_at(path.parent):
        chosen = find_problem(problem) if problem else _problem_for(path, source, flaw)
        if chosen.execbench:
            from popcorn_kit.source.submission.solution import from_plain_files

            return from_plain_files(path, source, chosen)
        if is_python or (has_entry and not flaw):
            return submission_of(path, raw, chosen)
    if flaw:
        raise error_from_finding(flaw)
    raise KitError(
        f"{path} is not a .py file, and has neither Sakana's forward nor Tensara's solution. "
        "Name the Python file that has custom_kernel, or a SOL-ExecBench problem with --problem."
    )


def _read_solution(path: Path, problem: str | None) -> Submission:
    """Its problem is the definition that it names: the one beside it, or else an added one."""
    # Other submissions need not wait for pydantic.
    from popcorn_kit.source.submission.solution import from_solution
    from popcorn_kit.source.submission.solution_file import read_solution

    if definition_at(path):
        raise KitError(f"{path} is a problem. Name a solution, or make one with `pk new`.")
    solution = read_solution(path)
    name = as_name(solution.fields.definition)
    beside = definition_at(path.parent)
    chosen = find_problem(problem) if problem else None
    if not (chosen or (beside and name_in(beside) == name)):
        chosen = problem_named(name)
    if beside and not chosen:
        chosen = load_execbench(beside)
    if not chosen:
        raise KitError(
            f"{path} is for the definition {solution.fields.definition[:200]!r}, which this "
            "working folder does not have. Add it with `pk problems add`, or use --problem."
        )
    return from_solution(path, solution, chosen)


def submission_of(path: Path, raw: bytes, problem: Problem) -> Submission:
    """The submission that `path` would be if it held `raw`."""
    saved = raw.decode(errors="replace")
    source = as_read(saved)
    site = site_of(path, source, problem)
    adapter = adapter_for(site, problem, path) if site else None
    bundled, flaw = try_bundle(raw, path, problem.files, adapter)
    return Submission(path, problem, saved, source, bundled, path.suffix, flaw, adapter)


def read_sources(path: Path, problem: str | None = None) -> dict[Path, str]:
    """The text of each file of a submission, or of a lone C++ file. Its problem may be unknown."""
    with suppress(KitError):
        if (submission := read_submission(path, problem)).problem.execbench:
            return submission.sources
    if path.suffix.lower() == ".json" and path.is_file():
        from popcorn_kit.source.submission.solution_file import read_solution

        return read_solution(path).sources
    if path.suffix.lower() in SOURCE_SUFFIXES and path.is_file():
        try:
            return {path: clean_text(read_bytes(path), path)}
        except UnusableError as error:
            raise error_from_finding(error.finding) from None
    _require_file(path)
    raw = read_bytes(path)
    bundled, flaw = try_bundle(raw, path, {})
    if flaw:
        raise error_from_finding(flaw)
    return {path: as_read(raw.decode()), **bundled.inlined}


def error_from_finding(flaw: Finding) -> KitError:
    """The finding as an error whose message starts with its file and line."""
    line = f":{flaw.line}" if flaw.line else ""
    return KitError(f"{flaw.file}{line}: {flaw.message}")


def _require_file(path: Path) -> None:
    if path.is_dir():
        raise KitError(f"{path} is a folder. Name the submission's .py file.")
    if not path.is_file():
        raise KitError(f"There is no file {path}. Check the name, or make one with `pk new`.")
    if path.suffix.lower() not in (".py", ".json", ".cu", ".cpp", ".cc", ".cxx"):
        raise KitError(
            f"{path} is not a .py file. Name the Python file that has custom_kernel, "
            "or a SOL-ExecBench solution's .json, .py, .cu or .cpp file."
        )


def _problem_for(path: Path, source: str, flaw: Finding | None) -> Problem:
    directives = intended_directives(source)
    boards = [each.values[0] for each in directives if each.key == "leaderboard" and each.values]
    beside = definition_at(path.parent)
    if beside and set(map(as_name, boards)) <= {name_in(beside)}:
        return load_execbench(beside)
    named = {problem.name: problem for name in boards if (problem := problem_of_board(name))}
    if len(named) > 1:
        raise KitError(f"{path} names {' and '.join(named)}. Keep one, or choose with --problem.")
    if named:
        return named.popitem()[1]
    if boards:
        raise KitError(
            f"{path} is for the board {boards[0]!r}, which this working folder does not have. "
            "Add it with `pk pull` or `pk problems add`, fix the header, "
            f"or choose with --problem: {known_names()}."
        )
    name, folder = path.absolute().parent.name, path.resolve().parent
    if by_folder := problem_named(name) or problem_at(folder) or problem_of_folder(name):
        return by_folder
    if flaw:
        raise KitError(f"{path}: {flaw.message}")
    raise KitError(
        f"Cannot tell which problem {path} is for. Start it with "
        f"`{'#' if path.suffix.lower() == '.py' else '//'}!POPCORN leaderboard NAME`, "
        f"or choose with --problem: {known_names()}. `pk problems add` adds upstream's."
    )
