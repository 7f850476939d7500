"""Warning of a right result that a stricter checker would reject."""

from popcorn_kit.model.protocol import Symptom
from popcorn_kit.worker.diff.compare import compare, explain
from popcorn_kit.worker.pytrees import tensors
from popcorn_kit.worker.verify.guarded_call import GuardedCall, GuardedInput


def beyond_tighter_tolerance(
    guarded: GuardedInput, call: GuardedCall, with_map: bool
) -> list[Symptom]:
    """A warning if the contract has a second, tighter tolerance, and the result misses it."""
    found = call.judgement.difference
    if not (found and (tighter := guarded.reference.tighter_tolerance(guarded.data))):
        return []
    rtol, atol, name = tighter
    result, expected = tensors(call.result), guarded.expected
    if len(result) == 1 and found.max_abs <= atol:  # no need to compare again
        return []
    difference = compare(result, expected, (rtol, atol))
    if not difference.wrong:
        return []
    pair = result[difference.output], expected[difference.output]
    difference = explain(difference, *pair, (rtol, atol), None, with_map)
    message = (
        f"The result is within the problem's tolerance, but not within {name}. Here that is "
        f"{atol:.3g} + {rtol:g} × |want|. Keep long sums in a higher precision."
    )
    return [Symptom("tighter-tolerance", message, difference, warn_only=True)]
