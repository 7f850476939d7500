"""A SOL-ExecBench definition as a reference.

A case's data is its inputs, then a zeroed buffer for each output, then its workload's index.
"""

import math
import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from popcorn_kit.model.cases import Spec
from popcorn_kit.model.execbench import LEGAL, REFERENCE_FILE, Definition, MatchRule, Workload
from popcorn_kit.model.protocol import CaseInfo, Contract, Described, Symptom
from popcorn_kit.worker import device
from popcorn_kit.worker.diff.compare import Tolerance, form_faults
from popcorn_kit.worker.execbench.inputs import dtype_of, make_inputs
from popcorn_kit.worker.execbench.matching import match, tolerance_used
from popcorn_kit.worker.poison import same_bytes
from popcorn_kit.worker.pytrees import Data, clone, leaves, members, summary, tensors
from popcorn_kit.worker.reference.declared import CheckerAnswer, Judgement, Reference, Tensors
from popcorn_kit.worker.reference.inferred import InferredReference
from popcorn_kit.worker.reference.staged import staged

_SMALL_SHARE = 0.5  # of the tolerance


class DefinedReference(InferredReference):
    compares_elements = True
    clears_buffers = True
    keeps_strides = True
    has_profilers_clock = True
    watched_by_evaluator = "torch.cuda.Event.elapsed_time"

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.input_count = len(definition.inputs)
        super().__init__(Path(REFERENCE_FILE).stem)

    @cached_property
    def module(self) -> ModuleType:  # type: ignore[override]
        """The reference under the names that the boards use."""
        module = ModuleType("reference")
        vars(module)["ref_kernel"] = self.as_kernel(
            staged(self._module_name).run, passes_outputs=False
        )
        return module

    def as_kernel(
        self, function: Callable[..., Any], passes_outputs: bool
    ) -> Callable[[Data], Any]:
        def kernel(data: Data) -> Any:
            arguments = self.arguments(data, passes_outputs)
            try:
                returned = function(*arguments)
            except TypeError as error:
                if error.__traceback__ and error.__traceback__.tb_next:
                    raise
                raise TypeError(f"{self._calling_rule(passes_outputs)} {error}") from None
            return self.result(data, returned, passes_outputs)

        return kernel

    def _calling_rule(self, passes_outputs: bool) -> str:
        given = (*self.definition.inputs, *(self.definition.outputs if passes_outputs else ()))
        return (
            f"With destination_passing_style {str(passes_outputs).lower()}, the arguments are "
            f"({', '.join(each.name for each in given)}). But"
        )

    def arguments(self, data: Data, passes_outputs: bool) -> tuple[Any, ...]:
        return tuple(data[: -1 if passes_outputs else self.input_count])

    def result(self, data: Data, returned: Any, passes_outputs: bool) -> Any:
        """One tensor or a tuple of them, from any of the forms that the evaluator takes."""
        outputs = self.definition.outputs
        if passes_outputs:
            returned = data[self.input_count : -1]
        elif isinstance(returned, dict) and all(each.name in returned for each in outputs):
            returned = [returned[each.name] for each in outputs]
        is_known = isinstance(returned, torch.Tensor | int | float | tuple | list)
        if not is_known or len(values := members(returned)) != len(outputs):
            return returned
        result = tuple(map(_as_tensor, values, map(dtype_of, outputs)))
        return result if len(result) > 1 else result[0]

    def contract(self) -> Contract:
        return Contract(math.nan, math.nan, LEGAL, {}, (), {})

    def inspect(self, spec: Spec) -> CaseInfo:
        definition = self.definition
        workload, axes = self._workload(spec), definition.axes_of(spec)
        try:
            sizes = definition.sizes(axes)
            read, written = (
                sum(each.nbytes(sizes) for each in operands)
                for operands in (definition.inputs, definition.outputs)
            )
        except (ValueError, KeyError):
            return CaseInfo(spec, False, 0, 0, 0)
        # A stored input, such as a table of indices, suits only its own workload's sizes.
        is_legal = axes == workload.axes or not workload.stored
        return CaseInfo(spec, is_legal, read, written, None, form=str(sizes))

    def measure(self, spec: Spec) -> CaseInfo:
        case = self.inspect(spec)
        return case if device.ON_GPU or not case.legal else Reference.measure(self, spec)

    def _sized(self, spec: Spec, data: Data, generator_seconds: float) -> CaseInfo:
        return Reference._sized(self, spec, data, generator_seconds)

    def describe(self, spec: Spec) -> Described:
        """Its features are the inputs' alone, since a solution may get nothing else."""
        described = self.check_reference(spec)
        inputs = tuple(f"data[{index}]" for index in range(self.input_count))
        features = {at: each for at, each in described.features.items() if at.startswith(inputs)}
        return replace(described, features=features)

    def generate(self, spec: Spec) -> Data:
        definition, seed = self.definition, int(spec["seed"]) % 2**63
        workload, axes = self._workload(spec), definition.axes_of(spec)
        if workload.stored and axes != workload.axes:
            raise ValueError("its stored inputs suit only the axes of a workload")
        sizes = definition.sizes(axes)
        generator = definition.generator and getattr(
            staged(self._module_name), definition.generator
        )
        random.seed(seed)
        device.seed(seed)
        with self.running():
            inputs = make_inputs(definition, workload, sizes, generator or None)
            buffers = (_zeros(each.shape(sizes), dtype_of(each)) for each in definition.outputs)
            return (*inputs, *buffers, definition.workload_index(spec))

    def buffers(self, data: Data) -> set[int]:
        end = len(leaves(data)) - 1  # a custom input may be a list of several
        return set(range(end - len(self.definition.outputs), end))

    def leaf_names(self, data: Data) -> dict[int, str]:
        operands = (*self.definition.inputs, *self.definition.outputs)
        pairs = zip(operands, data, strict=False)
        return dict(enumerate(f"`{each.name}`" for each, value in pairs for _ in leaves(value)))

    def rule(self, data: Data) -> MatchRule:
        return self.definition.workloads[int(data[-1])].rule

    def tolerance_for(self, data: Data) -> Tolerance:
        return self.rule(data).rtol, self.rule(data).atol

    def form_faults(self, result: object, expected: Tensors) -> tuple[Symptom, ...]:
        return tuple(form_faults(result, expected, whose="the reference's"))

    def judge(self, data: Data, result: object, expected: Callable[[], Tensors]) -> Judgement:
        wanted = expected()
        found = self.difference(data, result, wanted)
        if complaint := self.verdict(data, result, wanted).complaint:
            return Judgement(found if found and found.wrong else None, complaint)
        if found is None:
            return Judgement(None)
        pairs = zip(tensors(result), wanted, strict=True)
        used = found.tolerance_used
        if not used <= _SMALL_SHARE:  # else leaving out the worst elements is not worth a pass
            used = max(tolerance_used(*pair, self.rule(data)) for pair in pairs)
        return Judgement(replace(found, wrong=0, tolerance_used=used), tolerated=found)

    def verdict(self, data: Data, result: object, expected: Tensors) -> CheckerAnswer:
        if faults := self.form_faults(result, expected):
            return CheckerAnswer(faults[0].message)
        rule, worst = self.rule(data), 0.0
        for output, got, want in zip(
            self.definition.outputs, members(result), expected, strict=True
        ):
            if (found := match(got, want, rule)).complaint:
                return CheckerAnswer(f"`{output.name}` {found.complaint}.")
            worst = max(worst, found.outliers / max(found.total, 1))
        allowed = 100 * (1 - rule.matched_ratio)
        report = f"{100 * worst:.2g}% of an output is beyond the tolerance, and {allowed:g}% may be"
        return CheckerAnswer(None, report if worst else "")

    def checked(self, private_data: Data, result: object) -> CheckerAnswer:
        return self.verdict(private_data, result, self.expected(private_data))

    def require_layout(self, data: Data, answer: object) -> None:
        if len(members(answer)) != len(self.definition.outputs):
            raise ValueError(f"run returns {summary(answer)}, not the outputs")

    def _answer(self, data: Data) -> object:
        with self.running():
            return self.module.ref_kernel((*self._copied_inputs(data), None))

    def as_evaluated(self, data: Data) -> Tensors:
        """The result as the evaluator gets it: from these tensors, with the solution's flags."""
        return tuple(each.detach() for each in tensors(self.module.ref_kernel(data)))

    def changed_inputs(self, spec: Spec) -> list[str]:
        """The names of those that the reference changes in place."""
        data = self.generate(spec)
        with self.running():
            self.module.ref_kernel((*(used := self._copied_inputs(data)), None))
        triples = zip(self.definition.inputs, data, used, strict=False)
        return [
            o.name for o, old, new in triples if torch.is_tensor(old) and not same_bytes(old, new)
        ]

    def _copied_inputs(self, data: Data) -> Data:
        return clone(data[: self.input_count], self.keeps_strides)

    def _outline(self) -> None:
        """The definition states the sizes."""

    def _workload(self, spec: Spec) -> Workload:
        return self.definition.workloads[self.definition.workload_index(spec)]


def _as_tensor(value: Any, dtype: torch.dtype) -> Any:
    if not torch.is_tensor(value):
        with suppress(TypeError, ValueError, RuntimeError):  # `form_faults` reports what it is
            return torch.tensor(value, dtype=dtype, device=device.DEVICE)
    is_elsewhere = type(value) is torch.Tensor and value.device != device.DEVICE
    return value.to(device.DEVICE) if is_elsewhere else value


def _zeros(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """torch cannot fill every narrow type, so those start as bytes."""
    filled_as = torch.uint8 if dtype.itemsize == 1 else dtype
    return torch.zeros(shape, dtype=filled_as, device=device.DEVICE).view(dtype)
