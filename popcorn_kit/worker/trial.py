"""One input in guarded memory, and the submission's attempts at it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch

from popcorn_kit.differences import Difference
from popcorn_kit.protocol import Symptom
from popcorn_kit.specs import Spec
from popcorn_kit.worker.candidate import Candidate
from popcorn_kit.worker.compare import explain
from popcorn_kit.worker.memory import HUGE, Arena, Poison, as_bytes, poisoned_allocations
from popcorn_kit.worker.nested import Data, clone, leaves, tensors
from popcorn_kit.worker.oracle import Judgement, Oracle, Tensors


@dataclass(frozen=True)
class Attempt:
    faults: tuple[Symptom, ...]  # of memory and of the result's form
    result: Data = ()
    judgement: Judgement = field(default_factory=lambda: Judgement(None))

    @property
    def is_wrong(self) -> bool:
        return self.judgement.is_wrong

    @property
    def complaint(self) -> str | None:
        return self.judgement.complaint

    def same_as(self, other: "Attempt") -> bool:
        mine, theirs = leaves(self.result), leaves(other.result)
        return len(mine) == len(theirs) and all(map(_is_same, mine, theirs))


@dataclass
class Trial:
    """One input and its answer, ready to be tried any number of times."""

    oracle: Oracle
    candidate: Candidate
    spec: Spec
    arena: Arena
    data: Data
    expected: Tensors
    right: Attempt | None = None  # the latest right answer

    def attempt(self, poison: Poison) -> Attempt:
        self.candidate.announce(self.spec)
        given = self.arena.load(self.data, poison)
        with poisoned_allocations(poison.memory):
            result = self.candidate.call(given)
        misshapen = self.oracle.form_faults(result, self.expected)
        # Copied at once: the buffer is reused, and work that is still going on must not count.
        result = () if certain(misshapen) else clone(result)
        changes = self.oracle.judge_changes(self.data, self.arena.changes(self.data))
        damage = (*self.arena.overruns(poison), *changes)
        attempt = Attempt((*damage, *misshapen), result)
        if certain(misshapen):
            return attempt
        if self.right and attempt.same_as(self.right):  # many times quicker than judging again
            return replace(attempt, judgement=self.right.judgement)
        judgement = self.oracle.judge(self.data, result, self.expected)
        if misshapen and judgement.is_wrong and not judgement.difference:  # that settles the doubt
            return Attempt((*damage, *(replace(each, is_doubt=False) for each in misshapen)))
        attempt = replace(attempt, judgement=judgement)
        self.right = self.right if attempt.is_wrong else attempt
        return attempt

    def accepts(self, attempt: Attempt) -> bool:
        """Whether an attempt at another input would be right for this one."""
        return not self.oracle.judge(self.data, attempt.result, self.expected).is_wrong

    def explained(self, attempt: Attempt, poison: int, with_map: bool) -> Difference | None:
        if (difference := attempt.judgement.difference) is None:
            return None
        pair = tensors(attempt.result)[difference.output], self.expected[difference.output]
        # NaN and -1 are also what wrong code computes, so they do not prove a missing write.
        telling = poison if poison == HUGE else None
        return explain(difference, *pair, self.oracle.shown_tolerance(self.data), telling, with_map)


def trials_of(
    oracle: Oracle, candidate: Candidate, spec: Spec, inputs: Sequence[Data]
) -> list[Trial]:
    """They share one arena, and so their addresses."""
    arena = Arena(inputs[0], oracle.buffers(inputs[0]))
    return [Trial(oracle, candidate, spec, arena, data, oracle.expected(data)) for data in inputs]


def certain(symptoms: Sequence[Symptom]) -> bool:
    return not all(symptom.is_doubt for symptom in symptoms)


def _is_same(mine: object, theirs: object) -> bool:
    if isinstance(mine, torch.Tensor) and isinstance(theirs, torch.Tensor):
        return torch.equal(as_bytes(mine), as_bytes(theirs))
    return isinstance(mine, int | float | None) and type(mine) is type(theirs) and mine == theirs
