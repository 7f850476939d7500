"""The calls that test a submission's answers."""

from dataclasses import replace
from itertools import cycle, islice

from popcorn_kit.model.cases import Spec, with_seed_step
from popcorn_kit.model.difference import Difference
from popcorn_kit.model.protocol import Observation, Repeat, Symptom
from popcorn_kit.model.stats import SEED_STEP
from popcorn_kit.worker.diff.compare import explain
from popcorn_kit.worker.emulation import GPU
from popcorn_kit.worker.poison import HUGE, NAN, Poison
from popcorn_kit.worker.pytrees import Data, clone, layout, tensors
from popcorn_kit.worker.reference.declared import Reference, Tensors
from popcorn_kit.worker.submission import LoadedSubmission
from popcorn_kit.worker.verify.guarded_call import (
    GuardedCall,
    GuardedInput,
    guard_input,
    has_error,
)
from popcorn_kit.worker.verify.outliers import gross_outliers
from popcorn_kit.worker.verify.tighter_tolerance import beyond_tighter_tolerance
from popcorn_kit.worker.verify.unread_inputs import unread_inputs

_LARGE_BYTES = 1 << 30
_NO_POISON = Poison(guards=0, memory=0)
_POISON_GAIN = 1000  # far more than two calls' errors differ by chance
_MESSAGES = {
    "wrong-values": "The result differs from the reference.",
    "unwritten-output": (
        "Part of the output is never written. Check the grid size, the tail, and whether two "
        "threads store to one place."
    ),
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
    """Check one call as the server does: ordinary memory, and the problem's own checker."""
    submission.announce(spec)
    data = reference.generate(spec)
    return judge_officially(reference, data, submission.call(clone(data)))


def judge_officially(reference: Reference, private_data: Data, result: object) -> Observation:
    """Judge a result with the problem's checker. The submission never saw `private_data`."""
    complaint, report = reference.checked(private_data, result)
    if complaint is None:
        return Observation(checker_report=report)
    return rejection(reference, private_data, result, reference.expected(private_data), complaint)


def rejection(
    reference: Reference, private_data: Data, result: object, expected: Tensors, complaint: str
) -> Observation:
    """Explain a result that the checker has rejected."""
    form_faults = reference.form_faults(result, expected)
    difference = (
        None if has_error(form_faults) else reference.difference(private_data, result, expected)
    )
    if not (difference and difference.wrong):
        faults = tuple(replace(fault, warn_only=False) for fault in form_faults)
        return Observation(faults or (Symptom("wrong-values", complaint),))
    pair = tensors(result)[difference.output], expected[difference.output]
    difference = explain(difference, *pair, reference.shown_tolerance(private_data), poison=None)
    return Observation((_symptom("wrong-values", difference),))


def probe(
    reference: Reference, submission: LoadedSubmission, spec: Spec, with_map: bool
) -> Observation:
    """Call once with each poison, and diagnose a wrong result."""
    submission.announce(spec)
    return _probed(guard_input(reference, submission, spec), with_map)


def _probed(guarded_input: GuardedInput, with_map: bool) -> Observation:
    for byte in (HUGE, NAN):
        attempt = guarded_input.attempt(Poison(byte, byte))
        if attempt.is_wrong:
            return _diagnosed(guarded_input, attempt, byte, with_map)
        if has_error(attempt.faults):
            return Observation(attempt.faults)
    hidden = gross_outliers(guarded_input, attempt, with_map)
    hidden += [] if has_error(hidden) else unread_inputs(guarded_input, attempt)
    hidden += beyond_tighter_tolerance(guarded_input, attempt, with_map)
    return Observation((*attempt.faults, *hidden), attempt.judgement.difference)


def _diagnosed(
    guarded_input: GuardedInput, wrong: GuardedCall, byte: int, with_map: bool
) -> Observation:
    """The cause of a wrong result under this poison."""
    if culprit := _undefined_value(guarded_input, wrong, byte):
        return Observation((*wrong.faults, culprit))
    difference = guarded_input.explained(wrong, byte, with_map)
    if not all(guarded_input.attempt(Poison(byte, byte)).is_wrong for _ in range(3)):
        return Observation((*wrong.faults, _symptom("flaky-result", difference, wrong.complaint)))
    clean = guarded_input.attempt(_NO_POISON)
    cause = _cause(guarded_input, byte, difference, clean)
    if cause == "uninitialised-read" and difference:
        kept = tuple(each for each in difference.patterns if each.name != "never-written")
        difference = replace(difference, patterns=kept)
    if difference and _is_enlarged_by_poison(difference, clean):
        difference = replace(difference, is_poisoned=True)
    symptom = _symptom(cause, difference, wrong.complaint)
    if cause == "wrong-values" and guarded_input.reference.flags.have_changed:
        note = "The file sets torch's global flags, such as TF32, and the reference ran without."
        symptom = replace(symptom, message=f"{symptom.message} {note}")
    return Observation((*wrong.faults, symptom))


def _is_enlarged_by_poison(difference: Difference, clean: GuardedCall) -> bool:
    """Whether the largest error is gone, or far smaller, in a call without poison."""
    own = clean.judgement.difference
    return not clean.is_wrong or bool(own and _POISON_GAIN * own.max_abs < difference.max_abs)


def _undefined_value(guarded_input: GuardedInput, wrong: GuardedCall, byte: int) -> Symptom | None:
    """The emulator's note of an undefined value, if another value there changes the result.

    Correct kernels may read such values too, but discard them.
    """
    if not (suspects := GPU.call.suspects):
        return None
    other = guarded_input.attempt(Poison(byte, byte, undefined=0))
    if not other.is_wrong:
        return suspects[0]
    is_repeatable = guarded_input.attempt(Poison(byte, byte)).same_as(wrong)
    return suspects[0] if is_repeatable and not other.same_as(wrong) else None


def _cause(
    guarded_input: GuardedInput, byte: int, difference: Difference | None, clean: GuardedCall
) -> str:
    """The finding code for a wrong result, found by removing the poisons one at a time."""
    guarded = guarded_input.attempt(Poison(guards=byte, memory=0))
    # Sums in a varying order differ by chance too, so the guards alone must make the result wrong.
    needs_guards = guarded.is_wrong and not guarded.same_as(clean)
    if needs_guards and guarded_input.attempt(_NO_POISON).same_as(clean):
        return "read-overrun"
    patterns, worst = (difference.patterns, difference.worst) if difference else ((), ())
    is_unwritten = any(pattern.name == "never-written" for pattern in patterns)
    # A kernel that never writes the elements that should be 0 also passes on zeroed memory.
    skips_zeros = is_unwritten and all(element.want == 0 for element in worst)
    if not clean.is_wrong and not skips_zeros:
        return "uninitialised-read"
    if byte != HUGE and clean.is_wrong:  # right on the first call, now wrong even unpoisoned
        return "flaky-result"
    return "unwritten-output" if is_unwritten else "wrong-values"


def repeat(reference: Reference, submission: LoadedSubmission, request: Repeat) -> Observation:
    """Cycle through inputs that share their addresses. The second call has the other poison."""
    submission.announce(request.spec)
    first = guard_input(reference, submission, request.spec)
    probed = _probed(first, request.with_map) if request.includes_probe else None
    if probed and has_error(probed.symptoms):
        return probed
    series = _series(_series_inputs(first, request.calls), request)
    if not probed:
        return series
    closest = _closest([probed.difference, series.difference])
    return Observation((*probed.symptoms, *series.symptoms), closest)


def _series_inputs(first: GuardedInput, calls: int) -> list[GuardedInput]:
    reference, data = first.reference, first.data
    second = reference.generate(with_seed_step(first.spec, SEED_STEP))
    others = [second] if layout(data) == layout(second) else []
    # Without a contract a blend may be illegal: a mix of two sorted lists is not sorted.
    if calls > 2 and reference.has_contract and data[0].nbytes < _LARGE_BYTES:
        others.append(_blend(second, data))
    return [first, *(replace(first, data=each, last_correct=None) for each in others)]


def _series(guarded_inputs: list[GuardedInput], request: Repeat) -> Observation:
    """A probe has made two of the calls, on the first input and with both poisons."""
    skipped = int(request.includes_probe)
    calls = max(request.calls - skipped, len(guarded_inputs), 2)
    schedule = islice(enumerate(cycle([*guarded_inputs, guarded_inputs[-1]])), skipped, calls)
    differences: list[Difference | None] = []
    inexact: list[Symptom] = []
    for call, guarded_input in schedule:
        byte = NAN if call == 1 and not skipped else HUGE
        attempt = guarded_input.attempt(Poison(byte, byte))
        if attempt.is_wrong:
            difference = guarded_input.explained(attempt, byte, request.with_map)
            wrong = _symptom("stale-result", difference, attempt.complaint)
            if not (call and any(other.accepts(attempt) for other in guarded_inputs)):
                if call < 2 and not guarded_input.attempt(_NO_POISON).is_wrong:
                    return _diagnosed(guarded_input, attempt, byte, request.with_map)
                wrong = _without_stale_answer(wrong, call, guarded_inputs)
            return Observation((*attempt.faults, wrong))
        if has_error(attempt.faults):
            break
        differences.append(attempt.judgement.difference)
        if call < len(guarded_inputs) and not inexact:
            inexact = beyond_tighter_tolerance(guarded_input, attempt, request.with_map)
    outliers = gross_outliers(guarded_input, attempt, request.with_map)
    return Observation((*attempt.faults, *outliers, *inexact), _closest(differences))


def _closest(differences: list[Difference | None]) -> Difference | None:
    """The one that comes closest to the tolerance."""
    return max(filter(None, differences), key=lambda each: each.tolerance_used, default=None)


def _without_stale_answer(wrong: Symptom, call: int, inputs: list[GuardedInput]) -> Symptom:
    """Explain a wrong call of a series whose result is not that of an earlier input."""
    poison = Poison(HUGE, HUGE)
    if call == 1 and [each.attempt(poison).is_wrong for each in inputs[:2]] == [False, True]:
        message = (
            "With new values in the same tensors the result is wrong, and with the first values it "
            "is right again. Look for an input or a weight kept from an earlier call."
        )
        return replace(wrong, message=message)
    advice = "Look for a race, or for state kept between calls."
    message = f"Call {call + 1} of a series gives a wrong result. {advice}"
    return replace(wrong, code="flaky-result", message=message)


def _blend(base: Data, donor: Data) -> Data:
    """`base` with a short slice from `donor`, which a cache keyed on a few values would miss."""
    blend = clone(base)
    length = blend[0].numel()
    stretch = slice(length * 5 // 16 + 1, length * 7 // 16)
    blend[0].view(-1)[stretch] = donor[0].view(-1)[stretch]
    return blend


def _symptom(code: str, difference: Difference | None, complaint: str | None = None) -> Symptom:
    """Build a symptom, quoting the checker unless an error beyond the tolerance explains it."""
    quotes_checker = complaint and not (difference and difference.tolerance_used > 1)
    quote = f" The checker says: {str(complaint)[:500]}" if quotes_checker else ""
    return Symptom(code, _MESSAGES[code] + quote, difference)
