"""Finding the submissions in a folder."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from popcorn_kit.errors import KitError
from popcorn_kit.source.problem import find_problem
from popcorn_kit.source.problem.execbench import definition_at
from popcorn_kit.source.submission.adapters import is_cuda, site_of
from popcorn_kit.source.submission.limits import as_read, read_bytes

_HARNESS_FILES = ("eval.py", "reference.py", "task.py", "utils.py")
_ENTRY_OF_SOLUTION = {
    ".py": re.compile(rb"(?m)^def run\("),
    **dict.fromkeys((".cu", ".cpp"), re.compile(rb'\.def\s*\(\s*"run"')),
}


def find_submissions(paths: Iterable[Path], problem: str | None = None) -> list[Path]:
    """The files named, and every submission under the folders named.

    With `problem`, files written for other sites are included if that problem accepts them.
    """
    sites = list(find_problem(problem).adapters) if problem else []
    found: list[Path] = []
    for path in paths:
        inside = sorted(_submissions_under(path, sites)) if path.is_dir() else [path]
        if not inside:
            raise KitError(
                f"No .py file under {path} has a custom_kernel, and no file is a SOL-ExecBench "
                "solution. Make one with `pk new`."
            )
        found += inside
    return list(dict.fromkeys(found))


def _submissions_under(folder: Path, sites: list[str]) -> Iterator[Path]:
    entries = [each for each in folder.iterdir() if not each.name.startswith(".")]
    files = [each for each in entries if each.name not in _HARNESS_FILES and each.is_file()]
    listings = list(filter(_is_solution_json, files))
    # Beside a JSON file that the user keeps, a file without a header is one of its sources.
    is_listed = any(not each.stem.endswith("_packed") for each in listings)
    needs_header = is_listed or not definition_at(folder)
    yield from listings
    yield from (f for f in files if _is_plain_solution(f, needs_header) or _is_submission(f, sites))
    for entry in filter(Path.is_dir, entries):
        is_adapters = entry.name == "adapters" and (folder / "task.yml").exists()
        if not (entry.is_symlink() or is_adapters or (entry / "pyvenv.cfg").exists()):
            yield from _submissions_under(entry, sites)


def _is_solution_json(path: Path) -> bool:
    raw = read_bytes(path) if path.suffix.lower() == ".json" else b""
    return b'"entry_point"' in raw and b'"languages"' in raw


def _is_plain_solution(path: Path, needs_header: bool) -> bool:
    if not (entry := _ENTRY_OF_SOLUTION.get(path.suffix.lower())):
        return False
    raw = read_bytes(path)
    return (b"!POPCORN" in raw or not needs_header) and bool(entry.search(raw))


def _is_submission(path: Path, sites: list[str]) -> bool:
    is_python = path.suffix.lower() == ".py"
    if not is_python and not (sites and is_cuda(path) and not path.with_suffix(".py").exists()):
        return False
    # Dropping NULs lets a UTF-16 file match too, so that its encoding gets reported.
    raw = read_bytes(path).replace(b"\0", b"")
    if is_python and (b"custom_kernel" in raw or b"!POPCORN" in raw):
        return True
    return site_of(path, as_read(raw.decode(errors="replace"))) in sites
