"""Finding the submissions in a folder."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from popcorn_kit.errors import KitError
from popcorn_kit.source.problem import find_problem
from popcorn_kit.source.submission.adapters import is_cuda, site_of
from popcorn_kit.source.submission.limits import as_read, read_bytes

_HARNESS_FILES = ("eval.py", "reference.py", "task.py", "utils.py")
_SIGNS_OF_CPP_SOLUTION = (b"!POPCORN", b"PYBIND11_MODULE")


def find_submissions(paths: Iterable[Path], problem: str | None = None) -> list[Path]:
    """The files named, and every submission under the folders named.

    With `problem`, files written for other sites are included if that problem accepts them.
    """
    sites = list(find_problem(problem).adapters) if problem else []
    found: list[Path] = []
    for path in paths:
        inside = sorted(_submissions_under(path, sites)) if path.is_dir() else [path]
        if not inside:
            raise KitError(f"No .py file under {path} has a custom_kernel. Make one with `pk new`.")
        found += inside
    return list(dict.fromkeys(found))


def _submissions_under(folder: Path, sites: list[str]) -> Iterator[Path]:
    for entry in folder.iterdir():
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            is_adapters = entry.name == "adapters" and (folder / "task.yml").exists()
            if not (entry.is_symlink() or is_adapters or (entry / "pyvenv.cfg").exists()):
                yield from _submissions_under(entry, sites)
        elif entry.name not in _HARNESS_FILES and entry.is_file() and _is_submission(entry, sites):
            yield entry


def _is_submission(path: Path, sites: list[str]) -> bool:
    suffix = path.suffix.lower()
    if suffix == ".json":
        return all(word in read_bytes(path) for word in (b'"entry_point"', b'"languages"'))
    if suffix in (".cu", ".cpp") and all(w in read_bytes(path) for w in _SIGNS_OF_CPP_SOLUTION):
        return not path.with_suffix(".py").exists()
    is_python = suffix == ".py"
    if not is_python and not (sites and is_cuda(path) and not path.with_suffix(".py").exists()):
        return False
    # Dropping NULs lets a UTF-16 file match too, so that its encoding gets reported.
    raw = read_bytes(path).replace(b"\0", b"")
    if is_python and (b"custom_kernel" in raw or b"!POPCORN" in raw):
        return True
    return site_of(path, as_read(raw.decode(errors="replace"))) in sites
