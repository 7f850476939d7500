"""Calling the submission on an input in guarded memory, and judging each call."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch

from popcorn_kit.model.cases import Spec
from popcorn_kit.model.difference import Difference
from popcorn_kit.model.protocol import Symptom
from popcorn_kit.worker.diff.compare import explain
from popcorn_kit.worker.poison import HUGE, GuardedMemory, Poison, same_bytes
from popcorn_kit.worker.pytrees import Data, clone, leaves, tensors
from popcorn_kit.worker.reference.declared import Judgement, Reference, Tensors
from popcorn_kit.worker.submission import LoadedSubmission


@dataclass(frozen=True)
class GuardedCall:
    """What one call returned, and what was wrong with it."""

    faults: tuple[Symptom, ...]  # overruns, changed inputs, or a wrong type, shape, dtype or device
    result: Data = ()
    judgement: Judgement = field(default_factory=lambda: Judgement(None))

    @property
    def is_wrong(self) -> bool:
        return self.judgement.is_wrong

    @property
    def complaint(self) -> str | None:
        return self.judgement.complaint

    def same_as(self, other: "GuardedCall") -> bool:
        return same_results(self.result, other.result)


@dataclass
class GuardedInput:
    """One input and its expected result, on which the submission can be called repeatedly."""

    reference: Reference
    submission: LoadedSubmission
    spec: Spec
    memory: GuardedMemory
    data: Data
    last_correct: GuardedCall | None = None  # the latest call with a correct result

    @cached_property
    def expected(self) -> Tensors:
        return self.reference.expected(self.data)

    def attempt(self, poison: Poison) -> GuardedCall:
        """Call the submission with this poison, and judge the call."""
        attempt = self._attempt(poison)
        has_passed = not (attempt.is_wrong or has_error(attempt.faults))
        # Some of its memory may have had no poison. The next call's has.
        return self._attempt(poison) if has_passed and self.memory.has_outgrown_poison else attempt

    def _attempt(self, poison: Poison) -> GuardedCall:
        self.submission.announce(self.spec)
        form = self.reference.known_form(self.data) or self.expected
        guarded_data = self.memory.load(self.data, poison)
        with self.memory.poisoning(poison):
            result = self.submission.call(guarded_data)
        form_faults = self.reference.form_faults(result, form)
        # Copy at once: the buffer is reused, and work that is still running must not count.
        result = () if has_error(form_faults) else clone(result)
        if form_faults and not has_error(form_faults):  # the form may depend on the input's values
            form_faults = self.reference.form_faults(result, self.expected)
        changes = self.reference.judge_changes(self.data, self.memory.changes(self.data))
        memory_faults = (*self.memory.overruns(poison), *changes)
        attempt = GuardedCall((*memory_faults, *form_faults), result)
        if has_error(form_faults):
            return attempt
        # Comparing bytes is many times quicker than judging again.
        if self.last_correct and attempt.same_as(self.last_correct):
            return replace(attempt, judgement=self.last_correct.judgement)
        judgement = self._judge(result)
        # If the checker rejects a result of another form, the warnings about it become errors.
        if form_faults and judgement.is_wrong and not judgement.difference:
            return GuardedCall(
                (*memory_faults, *(replace(each, warn_only=False) for each in form_faults))
            )
        attempt = replace(attempt, judgement=judgement)
        if not attempt.is_wrong:
            self.last_correct = attempt
        return attempt

    def accepts(self, attempt: GuardedCall) -> bool:
        """Whether the result of a call, perhaps on another input, is correct for this one."""
        return not self._judge(attempt.result).is_wrong

    def _judge(self, result: object) -> Judgement:
        return self.reference.judge(self.data, result, lambda: self.expected)

    def explained(self, attempt: GuardedCall, poison: int, with_map: bool) -> Difference | None:
        """The call's difference, with its worst elements, patterns and perhaps an error map."""
        if (difference := attempt.judgement.difference) is None:
            return None
        pair = tensors(attempt.result)[difference.output], self.expected[difference.output]
        # Wrong code can compute NaN or -1 too, so only HUGE proves a missing write.
        conclusive_poison = poison if poison == HUGE else None
        return explain(
            difference,
            *pair,
            self.reference.shown_tolerance(self.data),
            conclusive_poison,
            with_map,
        )


def guard_input(reference: Reference, submission: LoadedSubmission, spec: Spec) -> GuardedInput:
    """Make the case's input, and guarded memory for it."""
    data = reference.generate(spec)
    buffers, names = reference.buffers(data), reference.leaf_names(data)
    memory = GuardedMemory(data, buffers, names, reference.clears_buffers, reference.keeps_strides)
    return GuardedInput(reference, submission, spec, memory, data)


def has_error(symptoms: Sequence[Symptom]) -> bool:
    return not all(symptom.warn_only for symptom in symptoms)


def same_results(one: Data, other: Data) -> bool:
    """Whether two results are identical, bit for bit in the tensors."""
    first, second = leaves(one), leaves(other)
    return len(first) == len(second) and all(map(_is_same, first, second))


def _is_same(first: object, second: object) -> bool:
    if isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor):
        return same_bytes(first, second)
    return isinstance(first, int | float | None) and type(first) is type(second) and first == second
