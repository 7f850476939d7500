"""The calls that test a submission's answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import torch

from popcorn_kit.differences import Difference
from popcorn_kit.protocol import Observation, Repeat, Symptom
from popcorn_kit.specs import Spec, with_seed_step
from popcorn_kit.stats import SEED_STEP
from popcorn_kit.worker import device
from popcorn_kit.worker.candidate import Candidate
from popcorn_kit.worker.compare import compare, explain, form_faults
from popcorn_kit.worker.memory import HUGE, NAN, Arena, Poison, as_bytes, poisoned_allocations
from popcorn_kit.worker.oracle import Data, Oracle, clone, members

# An answer that is wrong one time in ten survives this many calls 3 times in 100,000.
REPEATS = 100
_LARGE_BYTES = 1 << 30
_CLEAN = Poison(guards=0, memory=0)
_MESSAGES = {
    "wrong-values": "The result differs from the reference.",
    "unwritten-output": "Part of the output is never written. Check the grid size and the tail.",
    "uninitialised-read": (
        "The result is right only if the output or a new buffer starts as zeros. Clear it first."
    ),
    "read-overrun": "The result depends on bytes outside the input. Check the bounds of the loads.",
    "flaky-result": (
        "The same input gives a right answer on some calls and a wrong one on others. "
        "Look for a race, or for state kept between calls."
    ),
    "stale-result": (
        "With new values in the same tensor, the call returns the answer to earlier ones. "
        "Compute the result on every call."
    ),
}


def official(oracle: Oracle, candidate: Candidate, spec: Spec) -> Observation:
    """As on the server: ordinary memory, and the problem's own checker."""
    candidate.announce(spec)
    data = oracle.generate(spec)
    return judge_officially(oracle, data, candidate.call(clone(data)))


def judge_officially(oracle: Oracle, private: Data, result: object) -> Observation:
    complaint = oracle.complaint(private, result)
    if complaint is None:
        return Observation()
    expected = oracle.expected(private)
    if faults := tuple(form_faults(result, expected)):
        return Observation(faults)
    got = tuple(member.detach() for member in members(result))
    difference = compare(got, expected, oracle.tolerance)
    if not difference.wrong:
        return Observation((Symptom("wrong-values", complaint),))
    pair = got[difference.output], expected[difference.output]
    difference = explain(difference, *pair, oracle.tolerance, poison=None)
    return Observation((_symptom("wrong-values", difference),))


@dataclass(frozen=True)
class _Attempt:
    faults: tuple[Symptom, ...]  # of memory and of the result's form
    result: tuple[torch.Tensor, ...] = ()
    difference: Difference | None = None

    @property
    def is_wrong(self) -> bool:
        return bool(self.difference and self.difference.wrong)

    def same_as(self, other: "_Attempt") -> bool:
        pairs = zip(self.result, other.result, strict=False)
        return all(torch.equal(as_bytes(mine), as_bytes(theirs)) for mine, theirs in pairs)


@dataclass
class _Trial:
    """One input and its answer, ready to be tried any number of times."""

    oracle: Oracle
    candidate: Candidate
    spec: Spec
    arena: Arena
    data: Data
    expected: tuple[torch.Tensor, ...]
    right: _Attempt | None = None  # the latest right answer

    def attempt(self, poison: Poison) -> _Attempt:
        self.candidate.announce(self.spec)
        given = self.arena.load(self.data, poison)
        with poisoned_allocations(poison.memory):
            result = self.candidate.call(given)
        misshapen = tuple(form_faults(result, self.expected))
        # Copied at once: the buffer is reused, and work that is still going on must not count.
        got = () if misshapen else tuple(member.detach().clone() for member in members(result))
        faults = (*self.arena.damage(self.data, poison), *misshapen)
        attempt = _Attempt(faults, got)
        if not got:
            return attempt
        if self.right and attempt.same_as(self.right):  # many times quicker than measuring again
            return replace(attempt, difference=self.right.difference)
        attempt = replace(attempt, difference=compare(got, self.expected, self.oracle.tolerance))
        self.right = self.right if attempt.is_wrong else attempt
        return attempt

    def explained(self, attempt: _Attempt, poison: int, with_map: bool = False) -> Difference:
        assert attempt.difference is not None
        pair = attempt.result[attempt.difference.output], self.expected[attempt.difference.output]
        # NaN and -1 are also what wrong code computes, so they do not prove a missing write.
        telling = poison if poison == HUGE else None
        return explain(attempt.difference, *pair, self.oracle.tolerance, telling, with_map)


def _trials(
    oracle: Oracle, candidate: Candidate, spec: Spec, inputs: Sequence[Data]
) -> list[_Trial]:
    arena = Arena(inputs[0])
    return [_Trial(oracle, candidate, spec, arena, data, oracle.expected(data)) for data in inputs]


def probe(oracle: Oracle, candidate: Candidate, spec: Spec, with_map: bool) -> Observation:
    """Call once with each poison."""
    candidate.announce(spec)
    (trial,) = _trials(oracle, candidate, spec, [oracle.generate(spec)])
    for byte in (HUGE, NAN):
        attempt = trial.attempt(Poison(byte, byte))
        if attempt.is_wrong:
            difference = trial.explained(attempt, byte, with_map)
            cause = _cause(trial, byte, difference)
            if cause == "uninitialised-read":
                kept = tuple(each for each in difference.patterns if each.name != "never-written")
                difference = replace(difference, patterns=kept)
            return Observation((*attempt.faults, _symptom(cause, difference)))
        if attempt.faults:
            return Observation(attempt.faults)
    return Observation(difference=attempt.difference)


def _cause(trial: _Trial, byte: int, difference: Difference) -> str:
    """Find out why a result is wrong, by taking the poisons away one at a time."""
    if not all(trial.attempt(Poison(byte, byte)).is_wrong for _ in range(3)):
        return "flaky-result"
    clean = trial.attempt(_CLEAN)
    guarded = trial.attempt(Poison(guards=byte, memory=0))
    if not guarded.same_as(clean) and trial.attempt(_CLEAN).same_as(clean):
        return "read-overrun"
    is_unwritten = any(pattern.name == "never-written" for pattern in difference.patterns)
    # Skipping the elements whose answer is 0 also works on zeroed memory.
    skips_zeros = is_unwritten and all(element.want == 0 for element in difference.worst)
    if not clean.is_wrong and not skips_zeros:
        return "uninitialised-read"
    if byte != HUGE and clean.is_wrong:  # the first call was right, and now nothing helps
        return "flaky-result"
    return "unwritten-output" if is_unwritten else "wrong-values"


def repeat(oracle: Oracle, candidate: Candidate, request: Repeat) -> Observation:
    """Call many times, moving between inputs that share their addresses."""
    spec = request.spec
    candidate.announce(spec)
    first, second = oracle.generate(spec), oracle.generate(with_seed_step(spec, SEED_STEP))
    inputs = [first, second]
    if first[0].nbytes < _LARGE_BYTES:
        inputs.append(_blend(second, first))
    trials = _trials(oracle, candidate, spec, inputs)
    deadline = device.seconds() + request.seconds
    for call, trial in enumerate(islice(cycle([*trials, trials[-1]]), REPEATS)):
        attempt = trial.attempt(Poison(HUGE, HUGE))
        if attempt.is_wrong:
            is_stale = call > 0 and any(
                not compare(attempt.result, other.expected, oracle.tolerance).wrong
                for other in trials
            )
            difference = trial.explained(attempt, HUGE, request.with_map)
            wrong = _symptom("stale-result" if is_stale else "flaky-result", difference)
            if not is_stale:
                advice = "Look for a race, or for state kept between calls."
                wrong = replace(wrong, message=f"Call {call + 1} in a row is wrong. {advice}")
            return Observation((*attempt.faults, wrong))
        if attempt.faults or (call >= len(trials) and device.seconds() > deadline):
            return Observation(attempt.faults)
    return Observation()


def _blend(base: Data, donor: Data) -> Data:
    """`base` with a short stretch from `donor`, which a cache keyed on a few values would miss."""
    blend = clone(base)
    length = blend[0].numel()
    stretch = slice(length * 5 // 16 + 1, length * 7 // 16)
    blend[0].view(-1)[stretch] = donor[0].view(-1)[stretch]
    return blend


def _symptom(code: str, difference: Difference) -> Symptom:
    return Symptom(code, _MESSAGES[code], difference)
