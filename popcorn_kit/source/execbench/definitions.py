"""Reading a definition with its workloads, and refusing what the evaluator would."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from popcorn_kit.errors import KitError
from popcorn_kit.model.axes import LARGEST, evaluate
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.execbench import WORKLOAD_KEY, Definition, MatchRule, Operand, Workload
from popcorn_kit.source.execbench import schema
from popcorn_kit.source.execbench.json_files import field_error, parsed, read_text, validated
from popcorn_kit.source.execbench.schema import MAX_WORKLOADS
from popcorn_kit.source.execbench.stored import MAX_STORED_BYTES, StoredInput

_TAKEN_KEYS = ("seed", "fill", WORKLOAD_KEY)


@dataclass(frozen=True)
class DefinedProblem:
    """All that a problem's files say."""

    definition: Definition
    description: str
    reference: str
    cases: tuple[Spec, ...]  # one for each workload
    stored: dict[str, StoredInput]  # by staged name
    texts: dict[str, str]  # the files that the evaluator writes, which a solution can read


def read_problem(path: Path, workloads: Path, config: Path | None) -> DefinedProblem:
    given = validated(schema.Definition, parsed(read_text(path), path), path)
    settings = validated(schema.Config, parsed(read_text(config), config) if config else {}, config)
    _require_consistent(given, path)
    _require_functions(given, path)
    lines = list(_workload_lines(workloads))
    named = dict.fromkeys(axis for _, each in lines for axis in each.axes)
    definition = Definition(
        given.name,
        given.op_type or "",
        {n: each.value for n, each in given.axes.items() if isinstance(each, schema.Constant)},
        {n: e.expression for n, e in given.axes.items() if isinstance(e, schema.Expression)},
        _case_keys(list(named)),
        _operands(given.inputs),
        _operands(given.outputs),
        given.custom_inputs_entrypoint,
        (),
        settings.warmup_runs,
        settings.iterations,
    )
    reader = _WorkloadReader(definition, path, workloads)
    definition = replace(definition, workloads=tuple(reader.read(*each) for each in lines))
    cases = tuple(_cases(definition, settings.seed))
    texts = {
        "definition.json": given.model_dump_json(),
        "workload.jsonl": "\n".join(each.model_dump_json() for _, each in lines),
        "config.json": settings.model_dump_json(),
    }
    return DefinedProblem(
        definition, given.description or "", given.reference, cases, reader.stored, texts
    )


def _operands(tensors: dict[str, schema.Tensor]) -> tuple[Operand, ...]:
    return tuple(
        Operand(name, t.dtype, None if t.shape is None else tuple(t.shape), t.description or "")
        for name, t in tensors.items()
    )


def _require_consistent(given: schema.Definition, path: Path) -> None:
    for kind, tensors in {"inputs": given.inputs, "outputs": given.outputs}.items():
        for name, tensor in tensors.items():
            if name in (given.axes if kind == "inputs" else given.inputs):
                other = "an axis" if kind == "inputs" else "an input"
                raise field_error(path, f"{kind}.{name}", f"has the name of {other}. Rename one.")
            for axis in tensor.shape or ():
                if axis not in given.axes and not re.fullmatch(r"[0-9]{1,18}", axis):
                    reason = f"uses the axis {axis[:60]!r}, which `axes` lacks. Add it there."
                    raise field_error(path, f"{kind}.{name}.shape", reason)


def _require_functions(given: schema.Definition, path: Path) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(given.reference, "reference").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise field_error(path, "reference", f"is not valid Python: {error}. Fix it.") from None
    functions = {n.name: n for n in reversed(statements) if isinstance(n, ast.FunctionDef)}
    if "run" not in functions:
        raise field_error(path, "reference", "has no top-level function `run`. Define it.")
    arguments = functions["run"].args
    if (names := [each.arg for each in arguments.posonlyargs + arguments.args]) != [*given.inputs]:
        reason = (
            f"defines run({', '.join(names)}), but the inputs are {', '.join(given.inputs)}. "
            "Give them the same names, in the same order."
        )
        raise field_error(path, "reference", reason)
    if given.custom_inputs_entrypoint not in (None, *functions):
        reason = "names no top-level function of the reference. Define it there."
        raise field_error(path, "custom_inputs_entrypoint", reason)


def _workload_lines(path: Path) -> Iterator[tuple[int, schema.Workload]]:
    numbered = enumerate(re.split(r"\r\n?|\n", read_text(path)), 1)
    lines = [(number, line) for number, line in numbered if line.strip()]
    if not 0 < len(lines) <= MAX_WORKLOADS:
        raise KitError(
            f"{path} has {len(lines):,} workloads. Give 1 to {MAX_WORKLOADS:,}, one a line."
        )
    for number, line in lines:
        content = parsed(line, place := f"{path}:{number}")
        if isinstance(content, dict):
            content = content.get("workload", content)  # flashinfer-bench wraps each in a trace
        yield number, validated(schema.Workload, content, place)


class _WorkloadReader:
    def __init__(self, definition: Definition, path: Path, workloads: Path) -> None:
        self._definition, self._path, self._workloads = definition, path, workloads
        self.stored: dict[str, StoredInput] = {}
        self._files: dict[object, str] = {}  # workloads often share a tensor

    def read(self, line: int, given: schema.Workload) -> Workload:
        place = f"{self._workloads}:{line}"
        sizes = self._sizes(given, place)
        custom = tuple(name for name, each in given.inputs.items() if each.type == "custom")
        if custom and (other := next((n for n in given.inputs if n not in custom), None)):
            reason = f"is not custom, as {custom[0]} is. The evaluator takes all custom or none."
            raise field_error(place, f"inputs.{other}", reason)
        if custom and not self._definition.generator:
            reason = "is custom, but the definition has no `custom_inputs_entrypoint`. Add one."
            raise field_error(place, f"inputs.{custom[0]}", reason)
        stored = {
            each.name: self._staged(each, source, sizes, line)
            for each in self._definition.inputs
            if isinstance(source := given.inputs.get(each.name), schema.Stored)
        }
        scalars = {n: e.value for n, e in given.inputs.items() if isinstance(e, schema.Scalar)}
        limits = given.tolerance
        rule = MatchRule(
            limits.max_atol,
            limits.max_rtol,
            limits.required_matched_ratio,
            limits.max_error_cap,
            limits.allow_negative_inf,
        )
        return Workload(given.axes, rule, scalars, stored, custom)

    def _sizes(self, given: schema.Workload, place: str) -> dict[str, int]:
        definition = self._definition
        sizes, operands = definition.constants | given.axes, definition.inputs + definition.outputs
        used = [axis for each in operands for axis in each.axes or () if not axis.isdecimal()]
        for axis in used:
            if axis not in sizes and axis not in definition.expressions:
                raise field_error(place, f"axes.{axis}", "is missing. Add it.")
        for name, expression in definition.expressions.items():
            try:
                sizes[name] = evaluate(expression, sizes)
                if name in used and sizes[name] < 0:
                    raise ValueError(f"is {sizes[name]}, which is no size")
            except ValueError as error:
                reason = f"{error}, for the workload at {place}. Fix it."
                raise field_error(self._path, f"axes.{name}.expression", reason) from None
        for each in operands:
            if each.nbytes(sizes) > LARGEST:
                raise field_error(place, "axes", f"make {each.name} too large for any memory.")
        return sizes

    def _staged(self, operand: Operand, at: schema.Stored, sizes: dict[str, int], line: int) -> str:
        form = at.path, at.tensor_key, operand.dtype, operand.shape(sizes), operand.nbytes(sizes)
        if form not in self._files:
            self._files[form] = name = f"_stored_{len(self._files)}.bin"
            self.stored[name] = StoredInput(self._workloads, line, operand.name, *form)
        if sum(each.nbytes for each in self.stored.values()) > MAX_STORED_BYTES:
            reason = (
                f"takes the stored inputs past {MAX_STORED_BYTES:,} bytes. Keep fewer workloads."
            )
            raise field_error(f"{self._workloads}:{line}", f"inputs.{operand.name}", reason)
        return self._files[form]


def _case_keys(axes: list[str]) -> dict[str, str]:
    """Each axis's own name, unless a case cannot spell that or uses it for something else."""
    keys: dict[str, str] = {}
    for axis in axes:
        key = re.sub(r"\W|^(?=\d)|^$", "_", axis, flags=re.ASCII)
        while key in (*_TAKEN_KEYS, *keys.values()):
            key += "_axis"
        keys[axis] = key
    return keys


def _cases(definition: Definition, seed: int) -> Iterator[Spec]:
    all_axes = [each.axes for each in definition.workloads]
    for number, axes in enumerate(all_axes, 1):
        spec: Spec = {key: axes[axis] for axis, key in definition.case_keys.items() if axis in axes}
        yield spec | ({WORKLOAD_KEY: number} if all_axes.count(axes) > 1 else {}) | {"seed": seed}
