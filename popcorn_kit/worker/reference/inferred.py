"""A problem that states no contract. What the checks need is inferred by running its code."""

import ast
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from inspect import getclosurevars
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from popcorn_kit.model.cases import Spec
from popcorn_kit.model.difference import Difference
from popcorn_kit.model.protocol import CaseInfo, Contract, Costs, Described, Symptom
from popcorn_kit.worker import device
from popcorn_kit.worker.diff.compare import Tolerance, inferred_form_faults
from popcorn_kit.worker.poison import HUGE, PoisonEmpty, as_bytes, same_bytes
from popcorn_kit.worker.pytrees import (
    Data,
    clone,
    in_memory_order,
    is_all_tensors,
    is_plain_tensor,
    layout,
    leaves,
    tensors,
)
from popcorn_kit.worker.reference.declared import (
    CheckerAnswer,
    Judgement,
    Reference,
    Tensors,
    described,
    timed,
)
from popcorn_kit.worker.reference.large_draws import large_draws_on, sends_draws_at_once
from popcorn_kit.worker.reference.staged import staged, staged_modules
from popcorn_kit.worker.reference.tolerances import tolerances_seen
from popcorn_kit.worker.reference.torch_flags import TorchFlags

_LITERAL = re.compile(r"[\[(].*|[+-]?[0-9]+\.[0-9]+")

_FIRST_USE_SECONDS = 0.5


class InferredReference(Reference):
    has_contract = False

    def __init__(self, module_name: str = "reference") -> None:
        self._module_name = module_name
        # The evaluator may work even if this import fails. Each use of `module` raises it again.
        with suppress(Exception):
            staged(module_name)
        self.modules = staged_modules()
        self.flags = TorchFlags()
        self._tolerances: dict[object, Tolerance] = {}  # by layout: some grow with the size
        self._forms: dict[object, Tensors] = {}  # by layout
        self._writable: defaultdict[int, set[int]] = defaultdict(set)  # leaves, by their number
        self._has_measured = False

    @property
    def module(self) -> ModuleType:  # type: ignore[override]
        return staged(self._module_name)

    def contract(self) -> Contract:
        return Contract(
            math.nan, math.nan, "those that the problem's generate_input makes", {}, (), {}
        )

    @property
    def compares_elements(self) -> bool:  # type: ignore[override]
        """Whether the checker uses the reference. Otherwise other results may be right too."""
        checker = self.module.check_implementation
        if isinstance(checker, partial):
            used = [*checker.args, *checker.keywords.values()]
        else:
            found = getclosurevars(checker)
            used = [*found.nonlocals.values(), *found.globals.values()]
        return any(each is self.module.ref_kernel for each in used)

    def inspect(self, spec: Spec) -> CaseInfo:
        """Nothing is known of a case before it is measured."""
        return CaseInfo(spec, True, 0, 0, None)

    def measure(self, spec: Spec) -> CaseInfo:
        try:
            outline = self._outline()
        except Exception:
            return CaseInfo(spec, False, 0, 0, 0)
        if not outline:
            return super().measure(spec)
        case = self.inspect(spec) if device.ON_GPU else super().measure(spec)
        read, written = (
            _total_bytes([outline.inputs, outline.weights]),
            _total_bytes(outline.result),
        )
        return replace(case, read_bytes=read, written_bytes=written, flops=outline.flops)

    def _sized(self, spec: Spec, data: Data, generator_seconds: float) -> CaseInfo:
        """Count every input as read. Run the reference for its time, or its work without a GPU."""
        buffers = _total_bytes([leaves(data)[index] for index in self.buffers(data)])
        written, reference_seconds = timed(lambda: _total_bytes(self.expected(data)))
        if device.ON_GPU:
            written, self.measured_input = buffers or written, (spec, data)
            # A first use loads libraries and kernels, which may be all that was slow.
            is_first, self._has_measured = not self._has_measured, True
            if is_first or reference_seconds < _FIRST_USE_SECONDS:
                reference_seconds = timed(lambda: self.expected(data))[1]
            if is_first:
                generator_seconds = timed(lambda: self.generate(spec))[1]
        form = _form_of(self.known_form(data) or ())
        costs = Costs(generator_seconds, reference_seconds, form, self._uses_reference())
        sizes = [x if isinstance(x, int) else getattr(x, "shape", None) for x in leaves(data)]
        read = _total_bytes(data) - buffers
        return CaseInfo(spec, True, read, written, None, form=str(sizes), costs=costs)

    def _uses_reference(self) -> bool:
        with suppress(AttributeError, TypeError):  # it has no checker, or that is no function
            return self.compares_elements
        return True

    def describe(self, spec: Spec) -> Described:
        if outline := self._outline():
            return described(outline.inputs, tensors(outline.result), outline.tolerance)
        return self.check_reference(spec)  # running the checker reveals the tolerance

    def generate(self, spec: Spec) -> Data:
        return self._input(spec, partial(self.module.generate_input, **generator_arguments(spec)))

    def _input(self, spec: Spec, generate: Callable[[], Data]) -> Data:
        # Some problems draw from torch's global RNG. Seeding it makes their failures replayable.
        torch.manual_seed(int(spec.get("seed", 0)) % 2**63)
        with self.running(), self._drawing(spec), PoisonEmpty(HUGE):
            return generate()

    def generate_for_evaluator(self, spec: Spec, generate: Callable[[], Data]) -> Data:
        with self._drawing(spec) if "seed" in spec else nullcontext():
            return generate()

    def _drawing(self, spec: Spec) -> AbstractContextManager[None]:
        if not device.ON_GPU:
            return nullcontext()
        seed = int(spec.get("seed", 0))
        return large_draws_on(device.DEVICE, seed, self._sends_draws_at_once, self._note_shortcut)

    @cached_property
    def _sends_draws_at_once(self) -> bool:
        files = (Path(each.__file__) for each in self.modules if each.__file__)
        return all(sends_draws_at_once(each.read_bytes()) for each in files)

    def _note_shortcut(self) -> None:
        self.shortcuts_taken += 1

    def buffers(self, data: Data) -> set[int]:
        """The leaves that still hold poison, except one-byte dtypes, which can match by chance."""
        return {
            index
            for index, item in enumerate(leaves(data))
            if isinstance(item, torch.Tensor) and item.element_size() > 1 and item.numel()
            if (raw := as_bytes(in_memory_order(item)))[0] == HUGE and raw.min() == raw.max()
        }

    def require_layout(self, data: Data, answer: object) -> None:
        """Accept any layout, since no contract prescribes one."""

    def expected(self, data: Data) -> Tensors:
        answer = super().expected(data)
        # Any other input, such as a setting or a module, may decide the result's shape.
        if is_all_tensors(data) and all(map(is_plain_tensor, answer)):
            self._forms[layout(data)] = tuple(t.new_empty(()).expand(t.shape) for t in answer)
        return answer

    def known_form(self, data: Data) -> Tensors | None:
        return self._forms.get(layout(data))

    def tolerance_for(self, data: Data) -> Tolerance | None:
        return self._tolerances.get(layout(data))

    def form_faults(self, result: object, expected: Tensors) -> tuple[Symptom, ...]:
        return tuple(inferred_form_faults(result, expected))

    def difference(self, data: Data, result: object, expected: Tensors) -> Difference | None:
        shapes_and_devices = [
            [(t.shape, t.device) for t in side] for side in (tensors(result), expected)
        ]
        if not expected or shapes_and_devices[0] != shapes_and_devices[1]:
            return None
        found = super().difference(data, result, expected)
        if found and not self._is_measurable(data, expected):
            return replace(found, tolerance_used=math.nan)
        return found

    def _is_measurable(self, data: Data, result: object) -> bool:
        """Whether the distance from the reference's result says how right a result is."""
        has_floats = any(each.is_floating_point() for each in tensors(result))
        return bool(self.tolerance_for(data)) or not has_floats

    def judge(self, data: Data, result: object, expected: Callable[[], Tensors]) -> Judgement:
        """Let the checker decide, since a result far from the reference's may be right too."""
        if self.tolerance_for(data) and is_all_tensors(result):
            found = self.difference(data, result, expected())
            if found and not found.wrong:
                return Judgement(found)
        complaint = self.complaint(clone(data), clone(result))
        if complaint is None and not self._is_measurable(data, result):
            return Judgement(None)  # without running the reference, which can take seconds
        found = self.difference(data, result, expected())
        if complaint is not None:
            return Judgement(found if found and found.wrong else None, complaint)
        return Judgement(found if found and found.tolerance_used <= 1 else None)

    def judge_changes(self, data: Data, changes: dict[int, Symptom]) -> list[Symptom]:
        """Warn about the changed inputs, except those that are meant to be written to."""
        writable = self._writable[len(leaves(data))]
        if unknown := changes.keys() - writable:
            writable |= self._meant_for_writing(data, unknown)
        return [replace(changes[at], warn_only=True) for at in changes if at not in writable]

    def _meant_for_writing(self, data: Data, indices: set[int]) -> set[int]:
        """The leaves that the reference changes, and those of a result's form that it ignores."""
        with self.running():
            answer = tensors(self.module.ref_kernel(used := clone(data)))
        before, after = leaves(data), leaves(used)
        changed = {index for index in indices if not same_bytes(before[index], after[index])}
        forms = {(each.shape, each.dtype) for each in answer if each.is_floating_point()}
        alike = {at for at in indices - changed if (before[at].shape, before[at].dtype) in forms}
        return changed | {index for index in alike if self._ignores(data, index, answer)}

    def _ignores(self, data: Data, index: int, answer: Tensors) -> bool:
        """Whether the reference gives the same answer with other values in this leaf."""
        with suppress(Exception), self.running():
            leaves(other := clone(data))[index].mul_(2).add_(1)
            return all(map(same_bytes, answer, tensors(self.module.ref_kernel(other))))
        return False

    def checked(self, private_data: Data, result: object) -> CheckerAnswer:
        with self.learning_tolerance(private_data):
            return super().checked(private_data, result)

    @contextmanager
    def learning_tolerance(self, data: Data) -> Iterator[None]:
        """Remember the tightest tolerance that the block uses, as that for inputs like `data`."""
        key = layout(data)
        with tolerances_seen() as seen:
            yield
        if seen:
            self._tolerances[key] = min(rtol for rtol, _ in seen), min(atol for _, atol in seen)

    def _outline(self) -> Any:
        """A KernelBench problem's shapes and work, without its gigabytes of input. Else None."""
        return getattr(self.module, "kit_outline", lambda: None)()


def _form_of(result: Tensors) -> str:
    forms = [(t.shape, str(t.dtype).removeprefix("torch."), str(t.device)) for t in result]
    return json.dumps(forms) if forms else ""


def tensors_of_form(form: str) -> Tensors:
    return tuple(
        torch.empty((), dtype=getattr(torch, dtype), device=place).expand(shape)
        for shape, dtype, place in json.loads(form)
    )


def generator_arguments(spec: Spec) -> dict[str, object]:
    return {key: _argument(value) for key, value in spec.items()}


def _argument(value: int | str) -> object:
    """Parse a spec's value as the evaluators do. "False" stays a string, and so is true."""
    if not (isinstance(value, str) and _LITERAL.fullmatch(value)):
        return value
    parsed = ast.literal_eval(value)
    return tuple(parsed) if isinstance(parsed, list) else parsed


def _total_bytes(data: Data) -> int:
    return sum(each.numel() * each.element_size() for each in tensors(data))
