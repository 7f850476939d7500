"""A problem in SOL-ExecBench's layout, or in flashinfer-bench's, which has the same definitions."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from popcorn_kit.base.hashing import hash_of
from popcorn_kit.source.problem.definition import Problem
from popcorn_kit.source.problem.revisions import code_digest

DEFINITION_FILE = "definition.json"
_TIMEOUT = 600  # the evaluator's, for all the workloads
_PEEK_BYTES = 1_000_000


def definition_at(path: Path) -> Path | None:
    """The definition's file, if the path is one or a problem's folder."""
    file = path / DEFINITION_FILE if path.is_dir() else path
    is_named_so = file.name == DEFINITION_FILE or _dataset_of(file)
    return file if is_named_so and file.is_file() else None


def name_in(file: Path) -> str:
    """The problem's name, without validating the file. A broken one is named for its place."""
    name = file.parent.name if file.name == DEFINITION_FILE else file.stem
    with suppress(ValueError, LookupError, TypeError, RecursionError), file.open("rb") as opened:
        name = str(json.loads(opened.read(_PEEK_BYTES))["name"])
    return as_name(name)


def as_name(name: str) -> str:
    """A definition's name as one lower-case word that is safe in a header and as a file's name."""
    return re.sub(r"[^\w.-]|^[.-]", "_", name.lower())


def load_execbench(file: Path) -> Problem:
    # Other problems need not wait for pydantic.
    from popcorn_kit.source.execbench.bounds import read_bounds
    from popcorn_kit.source.execbench.definitions import read_problem

    file = file.parent.resolve() / file.name
    if file.name == DEFINITION_FILE:
        location, workloads = file.parent, file.with_name("workload.jsonl")
        config, bounds = file.with_name("config.json"), file.with_name("bounds.json")
    else:
        dataset = _dataset_of(file) or file.parent
        inside = Path(*file.relative_to(dataset).parts[1:])
        location, workloads = file, dataset / "workloads" / inside.with_suffix(".jsonl")
        config, bounds = dataset / "config.json", dataset / "bounds" / inside
    defined = read_problem(file, workloads, config if config.exists() else None)
    stored = [(each.path, each.key) for each in defined.stored.values()]
    code = code_digest("reference.py", defined.reference.encode())
    return Problem(
        name=as_name(defined.definition.name),
        board=None,
        gpus=("B200",),
        description=defined.description.strip() or "It has no description.",
        files={},
        tests=defined.cases,
        benchmarks=defined.cases,
        ranking_by="geom",
        test_timeout=_TIMEOUT,
        has_contract=False,
        location=location,
        revision=hash_of(code, replace(defined.definition, name=""), stored)[:8],
        execbench=defined,
        bounds=read_bounds(bounds, defined.definition),
    )


def _dataset_of(file: Path) -> Path | None:
    """The flashinfer-bench dataset in which the file is definitions/[OP_TYPE/]NAME.json."""
    folders = (each for each in file.absolute().parents[:2] if each.name == "definitions")
    return next((each.parent for each in folders if file.suffix.lower() == ".json"), None)
