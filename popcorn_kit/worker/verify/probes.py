"""The calls that test a submission's answers."""

from dataclasses import replace
from itertools import cycle, islice

from popcorn_kit.model.cases import Spec, with_seed_step
from popcorn_kit.model.difference import Difference
from popcorn_kit.model.protocol import Observation, Repeat, Symptom
from popcorn_kit.model.stats import SEED_STEP
from popcorn_kit.worker import device
from popcorn_kit.worker.diff.compare import explain
from popcorn_kit.worker.poison import HUGE, NAN, Poison
from popcorn_kit.worker.pytrees import Data, clone, layout, tensors
from popcorn_kit.worker.reference.declared import Reference
from popcorn_kit.worker.submission import LoadedSubmission
from popcorn_kit.worker.verify.guarded_call import GuardedInput, guard_inputs, has_error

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


def official(reference: Reference, submission: LoadedSubmission, spec: Spec) -> Observation:
    """As on the server: ordinary memory, and the problem's own checker."""
    submission.announce(spec)
    data = reference.generate(spec)
    return judge_officially(reference, data, submission.call(clone(data)))


def judge_officially(reference: Reference, private: Data, result: object) -> Observation:
    complaint = reference.complaint(private, result)
    if complaint is None:
        return Observation()
    expected = reference.expected(private)
    misshapen = reference.form_faults(result, expected)
    difference = None if has_error(misshapen) else reference.difference(private, result, expected)
    if not (difference and difference.wrong):
        faults = tuple(replace(fault, warn_only=False) for fault in misshapen)
        return Observation(faults or (Symptom("wrong-values", complaint),))
    pair = tensors(result)[difference.output], expected[difference.output]
    difference = explain(difference, *pair, reference.shown_tolerance(private), poison=None)
    return Observation((_symptom("wrong-values", difference),))


def probe(
    reference: Reference, submission: LoadedSubmission, spec: Spec, with_map: bool
) -> Observation:
    """Call once with each poison."""
    submission.announce(spec)
    (guarded_input,) = guard_inputs(reference, submission, spec, [reference.generate(spec)])
    for byte in (HUGE, NAN):
        attempt = guarded_input.attempt(Poison(byte, byte))
        if attempt.is_wrong:
            difference = guarded_input.explained(attempt, byte, with_map)
            cause = _cause(guarded_input, byte, difference)
            if cause == "uninitialised-read" and difference:
                kept = tuple(each for each in difference.patterns if each.name != "never-written")
                difference = replace(difference, patterns=kept)
            return Observation((*attempt.faults, _symptom(cause, difference, attempt.complaint)))
        if has_error(attempt.faults):
            return Observation(attempt.faults)
    return Observation(attempt.faults, attempt.judgement.difference)


def _cause(guarded_input: GuardedInput, byte: int, difference: Difference | None) -> str:
    """Find out why a result is wrong, by taking the poisons away one at a time."""
    if not all(guarded_input.attempt(Poison(byte, byte)).is_wrong for _ in range(3)):
        return "flaky-result"
    clean = guarded_input.attempt(_CLEAN)
    guarded = guarded_input.attempt(Poison(guards=byte, memory=0))
    if not guarded.same_as(clean) and guarded_input.attempt(_CLEAN).same_as(clean):
        return "read-overrun"
    patterns, worst = (difference.patterns, difference.worst) if difference else ((), ())
    is_unwritten = any(pattern.name == "never-written" for pattern in patterns)
    # Skipping the elements whose answer is 0 also works on zeroed memory.
    skips_zeros = is_unwritten and all(element.want == 0 for element in worst)
    if not clean.is_wrong and not skips_zeros:
        return "uninitialised-read"
    if byte != HUGE and clean.is_wrong:  # the first call was right, and now nothing helps
        return "flaky-result"
    return "unwritten-output" if is_unwritten else "wrong-values"


def repeat(reference: Reference, submission: LoadedSubmission, request: Repeat) -> Observation:
    """Call many times, moving between inputs that share their addresses."""
    spec = request.spec
    submission.announce(spec)
    first, second = reference.generate(spec), reference.generate(with_seed_step(spec, SEED_STEP))
    inputs = [first, second] if layout(first) == layout(second) else [first]
    # Without a contract a blend may be illegal: half of one sorted list, and half of another.
    if reference.has_contract and first[0].nbytes < _LARGE_BYTES:
        inputs.append(_blend(second, first))
    guarded_inputs = guard_inputs(reference, submission, spec, inputs)
    deadline = device.seconds() + request.seconds
    for call, guarded_input in enumerate(
        islice(cycle([*guarded_inputs, guarded_inputs[-1]]), REPEATS)
    ):
        attempt = guarded_input.attempt(Poison(HUGE, HUGE))
        if attempt.is_wrong:
            is_stale = call > 0 and any(other.accepts(attempt) for other in guarded_inputs)
            difference = guarded_input.explained(attempt, HUGE, request.with_map)
            code = "stale-result" if is_stale else "flaky-result"
            wrong = _symptom(code, difference, attempt.complaint)
            if not is_stale:
                advice = "Look for a race, or for state kept between calls."
                wrong = replace(wrong, message=f"Call {call + 1} in a row is wrong. {advice}")
            return Observation((*attempt.faults, wrong))
        if has_error(attempt.faults) or (
            call >= len(guarded_inputs) and device.seconds() > deadline
        ):
            return Observation(attempt.faults)
    return Observation()


def _blend(base: Data, donor: Data) -> Data:
    """`base` with a short stretch from `donor`, which a cache keyed on a few values would miss."""
    blend = clone(base)
    length = blend[0].numel()
    stretch = slice(length * 5 // 16 + 1, length * 7 // 16)
    blend[0].view(-1)[stretch] = donor[0].view(-1)[stretch]
    return blend


def _symptom(code: str, difference: Difference | None, complaint: str | None = None) -> Symptom:
    """Where the checker knows no tolerance, its own words say what it wants."""
    is_telling = complaint and not (difference and difference.tolerance_used > 1)
    words = f" The checker says: {str(complaint)[:500]}" if is_telling else ""
    return Symptom(code, _MESSAGES[code] + words, difference)
