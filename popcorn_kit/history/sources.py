"""The sources of past runs: how two differ, and writing one out again."""

import difflib
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from popcorn_kit.base.cuda.source_text import SOURCE_SUFFIXES
from popcorn_kit.base.files import require_free, require_python_name, write_together
from popcorn_kit.errors import KitError
from popcorn_kit.history.database import DamagedStoreError
from popcorn_kit.history.runs import Run
from popcorn_kit.model.result import Sources
from popcorn_kit.source.submission.adapters import is_cuda
from popcorn_kit.source.submission.limits import as_read


def source_diff(old: Run, new: Run) -> str:
    """Return a unified diff of two runs. It pairs `a.py` and `a.cu` with `b.py` and `b.cu`."""
    return diff_of(_sources(old), _sources(new), f"run {old.summary.id}", f"run {new.summary.id}")


def diff_of(old: Sources, new: Sources, old_label: str, new_label: str) -> str:
    before, after = _by_role(old, new), _by_role(new, old)
    lines: list[str] = []
    for role in dict.fromkeys([*before, *after]):
        old_name, old_text = before.get(role, ("/dev/null", ""))
        new_name, new_text = after.get(role, ("/dev/null", ""))
        lines += difflib.unified_diff(
            _lines(old_text),
            _lines(new_text),
            old_name,
            new_name,
            old_label,
            new_label,
            lineterm="",
        )
    return "\n".join(lines)


def marked_lines(diff: str) -> Iterator[tuple[str, str]]:
    """Yield (kind, line) for a diff. The kind is "hunk" (any heading), "added", "removed" or ""."""
    for line in diff.split("\n"):
        is_heading = re.fullmatch(r"(?:---|\+\+\+) .*\t(?:run \d+|the base)|@@.*", line)
        yield "hunk" if is_heading else {"+": "added", "-": "removed"}.get(line[:1], ""), line


def restore(
    run: Run, output: Path | None = None, force: bool = False, base: bool = False
) -> list[Path]:
    """Write a run's source to `output`, by default `restored_name`, and return the files."""
    sources = _base_sources(run) if base else _sources(run)
    files = planned_files(sources, output or Path(restored_name(run, base)))
    for path in files:
        require_free(path, force)
    write_together({path: text.encode() for path, text in files.items()})
    return list(files)


def restored_name(run: Run, base: bool = False) -> str:
    """The file in the current folder that `restore` writes by default: NAME_runN and a suffix."""
    sources = _base_sources(run) if base else _sources(run)
    main = PurePosixPath(next(iter(sources.files)))
    if sources.is_solution:
        suffix = main.suffix if len(sources.files) == 1 else ".json"
    else:
        suffix = ".cu" if _is_lone_cuda(sources) else ".py"
    return f"{main.stem}_run{run.summary.id}{'_base' * base}{suffix}"


def planned_files(sources: Sources, output: Path) -> dict[Path, str]:
    """Return the texts to write, by path: one self-contained file, or the files in a folder."""
    (name, main), *others = sources.files.items()
    if sources.is_solution and output.suffix.lower() in (".json", ".py", *SOURCE_SUFFIXES):
        if output.suffix.lower() == ".json":
            return {output: sources.bundle}
        if others or output.suffix != Path(name).suffix:
            raise KitError(f"Name a .json file or a folder with -o, which can hold all of {name}.")
        return {output: main}
    if is_cuda(output) and _is_lone_cuda(sources):
        return {output: main}
    if output.suffix.lower() in (".py", *SOURCE_SUFFIXES):
        if is_cuda(output) and is_cuda(Path(name)):
            raise KitError(f"{name} has headers of its own. Name a folder for them all with -o.")
        require_python_name(output)
        return {output: sources.bundle if others or is_cuda(Path(name)) else main}
    if output.exists() and not output.is_dir():
        raise KitError(f"{output} is a file. Name a .py file or a folder with -o.")
    return dict(_files_under(output, sources))


def _is_lone_cuda(sources: Sources) -> bool:
    return [is_cuda(Path(name)) for name in sources.files] == [True]


def _sources(run: Run) -> Sources:
    if run.result.sources is None:
        raise KitError(f"Run {run.summary.id} has no source: it was too large, or not UTF-8.")
    return run.result.sources


def _base_sources(run: Run) -> Sources:
    tuning = run.tuning
    if tuning and tuning.base_sources:
        return tuning.base_sources
    if tuning and not (tuning.best and tuning.best.speedup):  # then the run is the base's own
        return _sources(run)
    raise KitError(f"Run {run.summary.id} is not a search with a stored base. Leave out --base.")


def _files_under(folder: Path, sources: Sources) -> Iterator[tuple[Path, str]]:
    for name, text in sources.files.items():
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise DamagedStoreError(f"it names the file {name!r}")
        if not (folder / name).parent.resolve().is_relative_to(folder.resolve()):
            raise KitError(f"A link leads {folder / name} out of {folder}. Name another with -o.")
        yield folder / name, text


def _by_role(sources: Sources, other: Sources) -> dict[str, tuple[str, str]]:
    """Key each (name, text) by its suffix if it may have another name in `other`, else by name."""
    paths = {name: PurePosixPath(name) for name in sources.files}
    if sources.is_solution:  # its files have no common stem
        own = {name: path.suffix for name, path in paths.items() if name not in other.files}
        renamed = [name for name in own if [*own.values()].count(own[name]) == 1]
    else:
        stem = next(iter(paths.values())).with_suffix("")
        renamed = [name for name, path in paths.items() if path.with_suffix("") == stem]
    return {
        paths[name].suffix.lower() if name in renamed else name: (name, text)
        for name, text in sources.files.items()
    }


def _lines(text: str) -> list[str]:
    text = as_read(text)
    return text.removesuffix("\n").split("\n") if text else []
