"""A KernelBench problem: one Python file with Model, get_inputs and get_init_inputs."""

import ast
import hashlib
import re
import warnings
from pathlib import Path

from popcorn_kit.base.cuda.gpus import SM
from popcorn_kit.base.paths import data_folder
from popcorn_kit.errors import KitError
from popcorn_kit.source.problem.definition import Problem, as_header_name
from popcorn_kit.source.problem.folders import adapters_in

STAGED_NAME = "kernelbench_problem.py"
_MAX_BYTES = 1_000_000
_NAMES = ("Model", "get_inputs", "get_init_inputs")
# KernelBench seeds torch with 42 and draws one seed for each of its five trials. It times with 42.
_SEED = 42
_TRIAL_SEEDS = (734796314, 576165995, 2197670066, 839703249, 2584932063)


def is_kernelbench(path: Path) -> bool:
    return (
        path.suffix.lower() == ".py" and path.is_file() and not _missing_names(_read_capped(path))
    )


def load_kernelbench(path: Path) -> Problem:
    path = path.resolve()
    raw = _read_capped(path)
    if len(raw) > _MAX_BYTES:
        raise KitError(f"{path} has more than {_MAX_BYTES:,} bytes. Name a KernelBench problem.")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(raw, path.name)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise KitError(f"{path} is not valid Python: {error}. Fix it.") from None
    if missing := _missing_names(raw):
        raise KitError(
            f"{path} is not a KernelBench problem: it does not define {' or '.join(missing)}. "
            "For a solution, use `pk check FILE --problem PROBLEM.py`."
        )
    models = (node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == "Model")
    harness = data_folder("templates") / "kernelbench"
    return Problem(
        name=file_name(path),
        board=None,
        gpus=tuple(SM),
        description=next(map(ast.get_docstring, models), None) or "A KernelBench problem.",
        files={STAGED_NAME: path, **{name: harness / name for name in ("task.py", "reference.py")}},
        tests=tuple({"seed": seed} for seed in _TRIAL_SEEDS),
        benchmarks=({"seed": _SEED},),
        ranking_by="last",
        has_contract=False,
        location=path,
        revision=hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:8],
        adapters=adapters_in(harness),
    )


def file_name(path: Path) -> str:
    """The name of the problem in a KernelBench file."""
    return as_header_name(path.stem)


def _read_capped(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MAX_BYTES + 1)


def _missing_names(raw: bytes) -> list[str]:
    defined = re.findall(rb"(?:\A(?:\xef\xbb\xbf)?|[\r\n])(?:class|def) +(\w+)", raw)
    return [name for name in _NAMES if name.encode() not in defined]
