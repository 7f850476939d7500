"""One input in guarded memory, and the submission's attempts at it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch

from popcorn_kit.model.cases import Spec
from popcorn_kit.model.difference import Difference
from popcorn_kit.model.protocol import Symptom
from popcorn_kit.worker.diff.compare import explain
from popcorn_kit.worker.poison import (
    HUGE,
    GuardedMemory,
    Poison,
    as_bytes,
    poisoned_allocations,
)
from popcorn_kit.worker.pytrees import Data, clone, leaves, tensors
from popcorn_kit.worker.reference.declared import Judgement, Reference, Tensors
from popcorn_kit.worker.submission import LoadedSubmission


@dataclass(frozen=True)
class GuardedCall:
    faults: tuple[Symptom, ...]  # of memory and of the result's form
    result: Data = ()
    judgement: Judgement = field(default_factory=lambda: Judgement(None))

    @property
    def is_wrong(self) -> bool:
        return self.judgement.is_wrong

    @property
    def complaint(self) -> str | None:
        return self.judgement.complaint

    def same_as(self, other: "GuardedCall") -> bool:
        mine, theirs = leaves(self.result), leaves(other.result)
        return len(mine) == len(theirs) and all(map(_is_same, mine, theirs))


@dataclass
class GuardedInput:
    """One input and its answer, ready to be tried any number of times."""

    reference: Reference
    submission: LoadedSubmission
    spec: Spec
    memory: GuardedMemory
    data: Data
    expected: Tensors
    right: GuardedCall | None = None  # the latest right answer

    def attempt(self, poison: Poison) -> GuardedCall:
        self.submission.announce(self.spec)
        given = self.memory.load(self.data, poison)
        with poisoned_allocations(poison.memory):
            result = self.submission.call(given)
        misshapen = self.reference.form_faults(result, self.expected)
        # Copied at once: the buffer is reused, and work that is still going on must not count.
        result = () if has_error(misshapen) else clone(result)
        changes = self.reference.judge_changes(self.data, self.memory.changes(self.data))
        damage = (*self.memory.overruns(poison), *changes)
        attempt = GuardedCall((*damage, *misshapen), result)
        if has_error(misshapen):
            return attempt
        if self.right and attempt.same_as(self.right):  # many times quicker than judging again
            return replace(attempt, judgement=self.right.judgement)
        judgement = self.reference.judge(self.data, result, self.expected)
        if misshapen and judgement.is_wrong and not judgement.difference:  # that settles the doubt
            return GuardedCall((*damage, *(replace(each, warn_only=False) for each in misshapen)))
        attempt = replace(attempt, judgement=judgement)
        self.right = self.right if attempt.is_wrong else attempt
        return attempt

    def accepts(self, attempt: GuardedCall) -> bool:
        """Whether an attempt at another input would be right for this one."""
        return not self.reference.judge(self.data, attempt.result, self.expected).is_wrong

    def explained(self, attempt: GuardedCall, poison: int, with_map: bool) -> Difference | None:
        if (difference := attempt.judgement.difference) is None:
            return None
        pair = tensors(attempt.result)[difference.output], self.expected[difference.output]
        # NaN and -1 are also what wrong code computes, so they do not prove a missing write.
        telling = poison if poison == HUGE else None
        return explain(
            difference, *pair, self.reference.shown_tolerance(self.data), telling, with_map
        )


def guard_inputs(
    reference: Reference, submission: LoadedSubmission, spec: Spec, inputs: Sequence[Data]
) -> list[GuardedInput]:
    """They share one arena, and so their addresses."""
    memory = GuardedMemory(inputs[0], reference.buffers(inputs[0]))
    return [
        GuardedInput(reference, submission, spec, memory, data, reference.expected(data))
        for data in inputs
    ]


def has_error(symptoms: Sequence[Symptom]) -> bool:
    return not all(symptom.warn_only for symptom in symptoms)


def _is_same(mine: object, theirs: object) -> bool:
    if isinstance(mine, torch.Tensor) and isinstance(theirs, torch.Tensor):
        return torch.equal(as_bytes(mine), as_bytes(theirs))
    return isinstance(mine, int | float | None) and type(mine) is type(theirs) and mine == theirs
