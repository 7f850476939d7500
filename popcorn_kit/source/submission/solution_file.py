"""A solution: its JSON file read and checked as the evaluator does, and written again."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from popcorn_kit.errors import KitError
from popcorn_kit.model.execbench import REFERENCE_FILE
from popcorn_kit.source.execbench import schema
from popcorn_kit.source.execbench.json_files import (
    MAX_BYTES,
    field_error,
    parsed,
    read_text,
    validated,
)
from popcorn_kit.source.submission.limits import as_read

UNIT_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")  # the evaluator compiles these
HEADER_SUFFIXES = (".h", ".hpp", ".cuh")
# The evaluator writes these over a solution's own.
EVALUATORS_FILES = (REFERENCE_FILE, "eval_driver.py", "build_ext.py")
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')


@dataclass(frozen=True)
class Solution:
    """The fields of a solution, and the text of each of its files."""

    fields: schema.Solution
    texts: Mapping[str, str]  # by path within the solution, as saved
    places: Mapping[str, Path]  # for users: a file on disk, or a path below the JSON file's

    @property
    def entry_file(self) -> str:
        return str(PurePosixPath(self.fields.spec.entry_point.partition("::")[0]))

    @property
    def entry_function(self) -> str:
        return self.fields.spec.entry_point.partition("::")[2]

    @property
    def sources(self) -> dict[Path, str]:
        """The texts by their places, without BOMs and with LF line ends."""
        return {self.places[name]: as_read(text) for name, text in self.texts.items()}

    @property
    def is_cpp(self) -> bool:
        return any(each in schema.CPP_LANGUAGES for each in self.fields.spec.languages)

    def as_json(self, embeds: bool = True, has_nulls: bool = False) -> str:
        """The solution's file. Unless it `embeds` its sources, they are files beside it."""
        content = self.fields.model_dump(exclude_none=not has_nulls)
        content["sources"] = [
            # The evaluator refuses an empty text, as an __init__.py may have.
            {"path": name, "content": text or "\n"} if embeds else {"path": name}
            for name, text in self.texts.items()
        ]
        content["spec"]["entry_point"] = f"{self.entry_file}::{self.entry_function}"
        return json.dumps(content, indent=2) + "\n"


def read_solution(path: Path) -> Solution:
    fields = validated(schema.Solution, parsed(read_text(path), path), path)
    texts: dict[str, str] = {}
    places: dict[str, Path] = {}
    for index, source in enumerate(fields.sources):
        field = f"sources[{index}].path"
        name = _checked_name(source.path, texts, path, field)
        if source.content:
            texts[name], places[name] = source.content, path / name
        else:
            places[name] = file = path.parent / name
            if not file.is_file():
                raise field_error(
                    path, field, f"names {file}, which does not exist. Add `content`."
                )
            if not is_inside(file, path.parent):
                raise field_error(path, field, "is a link that leads out of the solution. Copy it.")
            texts[name] = read_text(file)
        require_small(texts.values(), path)
    solution = Solution(fields, texts, places)
    _require_entry_point(solution, path)
    return solution


def with_contents(saved: str, changes: Mapping[str, str]) -> str:
    """The text of a JSON file with some sources' old contents replaced, and nothing else."""

    def changed(string: re.Match[str]) -> str:
        new = changes.get(json.loads(string[0]))
        return string[0] if new is None else json.dumps(new, ensure_ascii=string[0].isascii())

    return _JSON_STRING.sub(changed, saved)


def is_inside(file: Path, folder: Path) -> bool:
    return Path(os.path.realpath(file)).is_relative_to(os.path.realpath(folder))


def require_small(texts: Iterable[str], path: Path) -> None:
    if sum(map(len, texts)) > MAX_BYTES // 2:  # escapes lengthen them in JSON
        raise KitError(f"{path} has over {MAX_BYTES // 2:,} characters of sources. Keep fewer.")


def _checked_name(written: str, earlier: Mapping[str, str], path: Path, field: str) -> str:
    name = PurePosixPath(written)
    if name.is_absolute() or ".." in written.replace("\\", "/").split("/"):
        reason = (
            f"leads out of the solution: {written[:200]!r}. Write it without .. or a leading /."
        )
        raise field_error(path, field, reason)
    if not (name.parts and written.isprintable() and len(written.encode()) <= 200):
        raise field_error(path, field, "is not a file's name of up to 200 bytes. Fix it.")
    if str(name) in EVALUATORS_FILES:
        raise field_error(path, field, f"is {name}, which the evaluator overwrites. Rename it.")
    as_folder = f"{name}/"
    for other in earlier:
        if as_folder.startswith(f"{other}/") or other.startswith(as_folder):
            raise field_error(path, field, f"collides with the source {other}. Rename one.")
    return str(name)


def _require_entry_point(solution: Solution, path: Path) -> None:
    spec, field = solution.fields.spec, "spec.entry_point"
    if spec.entry_point.count("::") != 1 or not solution.entry_function.isidentifier():
        raise field_error(path, field, "must name a file and a function, as in kernel.py::run.")
    if solution.is_cpp and any(each in schema.PYTHON_LANGUAGES for each in spec.languages):
        raise field_error(path, "spec.languages", "mixes C++ and Python. Keep those of one kind.")
    if spec.entry_point.partition("::")[0] not in (each.path for each in solution.fields.sources):
        reason = f"names {solution.entry_file[:200]!r}, which is not among the sources. Add it."
        raise field_error(path, field, reason)
    suffixes = (*UNIT_SUFFIXES, *HEADER_SUFFIXES) if solution.is_cpp else (".py",)
    if not solution.entry_file.endswith(suffixes):
        reason = f"must name a file that ends in {' or '.join(suffixes)}, for these languages."
        raise field_error(path, field, reason)
    if solution.is_cpp and not units_of(solution.texts):
        reason = "have no .cu or .cpp file outside subfolders, and the evaluator compiles no other."
        raise field_error(path, "sources", reason)


def units_of(texts: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(name for name in texts if name.endswith(UNIT_SUFFIXES) and "/" not in name)
