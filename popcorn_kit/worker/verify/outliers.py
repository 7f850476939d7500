"""Looking into the wrong elements of a result that a checker accepts because they are few.

A tie between two values explains some. But ties move with the input, and a missed tail does not.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from popcorn_kit.model.cases import with_seed_step
from popcorn_kit.model.protocol import Symptom
from popcorn_kit.model.stats import SEED_STEP
from popcorn_kit.worker.diff.compare import Tolerance, as_real
from popcorn_kit.worker.emulation.tensors import unemulated
from popcorn_kit.worker.poison import HUGE, Poison, as_bytes, consists_of, poisoned_allocations
from popcorn_kit.worker.pytrees import Data, leaves, tensors
from popcorn_kit.worker.verify.guarded_call import GuardedCall, GuardedInput, same_results

# Shares of an element or of a typical one, whichever is larger, that no rounding comes near.
_GROSS, _GROSS_IF_ZERO = 0.25, 0.05
_OTHER_INPUTS = 3
_CLEAN = Poison(0, 0)
_INDEX_DTYPES = (torch.int16, torch.int32, torch.int64)


class _Marks(NamedTuple):
    """Flat masks of an output's elements."""

    is_gross: torch.Tensor
    is_zero: torch.Tensor


def gross_outliers(guarded: GuardedInput, call: GuardedCall, with_map: bool) -> list[Symptom]:
    """A failure for gross errors that no tie explains, and a warning for the others."""
    if not ((found := call.judgement.tolerated) and found.wrong):
        return []
    marks = _marks(guarded, call.result, guarded.expected)
    if not any(each.is_gross.any() for each in marks):
        return []
    judged = replace(call, judgement=replace(call.judgement, difference=found))
    difference = guarded.explained(judged, 0, with_map)
    if unwritten := _unwritten(guarded, marks):
        message = (
            f"The output has wrong zeros that are never written: {unwritten:,} of its elements. "
            "The checker lets so few pass. Check the grid size and the tail."
        )
        return [Symptom("unwritten-output", message, difference, may_pass_on_server=True)]
    if name := _returned_unchanged(guarded, call, marks):
        message = (
            f"The output is {name} unchanged, and the reference updates a part of it. "
            "The checker lets so few wrong elements pass."
        )
        return [Symptom("wrong-values", message, difference, may_pass_on_server=True)]
    if _stay_in_place(guarded, marks):
        message = (
            f"The same elements are far from the reference's on {1 + _OTHER_INPUTS} inputs. "
            "The checker lets so few pass. Look for a fault at a boundary or in the tail."
        )
        return [Symptom("wrong-values", message, difference, may_pass_on_server=True)]
    message = (
        "Some elements are far from the reference's, though few enough for the checker. "
        "Unless a tie explains them, look for a fault at a boundary."
    )
    return [Symptom("tolerated-errors", message, difference, warn_only=True)]


def _marks(guarded: GuardedInput, result: Data, expected: Sequence[torch.Tensor]) -> list[_Marks]:
    tolerance = guarded.reference.shown_tolerance(guarded.data)
    return [marked(*pair, tolerance) for pair in zip(tensors(result), expected, strict=True)]


def marked(got: torch.Tensor, want: torch.Tensor, tolerance: Tolerance) -> _Marks:
    rtol, atol = tolerance
    with unemulated(got, want) as plain:
        got, want = (as_real(each).float().reshape(-1).nan_to_num(0, 0, 0) for each in plain)
        error, size, is_zero = (got - want).abs_(), want.abs(), got == 0
        typical = float(size.norm(dtype=torch.float64)) / max(len(size), 1) ** 0.5
        bound = size.clamp(min=typical).mul_(torch.where(is_zero, _GROSS_IF_ZERO, _GROSS))
        return _Marks((error > bound) & (error > size.mul_(rtol).add_(atol)), is_zero)


def _unwritten(guarded: GuardedInput, marks: list[_Marks]) -> int:
    """How many wrong zeros keep their poison if their output buffer starts with that.

    It counts only outputs that are otherwise written, since a kernel may rely on their zeros.
    """
    suspects = [each.is_gross & each.is_zero for each in marks]
    if not any(each.any() for each in suspects):
        return 0
    data, count = guarded.memory.load(guarded.data, _CLEAN), 0
    for index, mask in zip(sorted(guarded.reference.buffers(data)), suspects, strict=False):
        # A kernel may index with its counters, and poison there would make it crash.
        if mask.any() and (buffer := leaves(data)[index]).dtype not in _INDEX_DTYPES:
            as_bytes(buffer).fill_(HUGE)
    with poisoned_allocations(_CLEAN):
        result = guarded.submission.call(data)
    for output, mask in zip(tensors(result), suspects, strict=False):
        with unemulated(output) as (plain,):
            if plain.numel() == len(mask):
                is_kept = consists_of(plain.reshape(-1), HUGE)
                wrong = int((is_kept & mask).count_nonzero())
                count += wrong if 2 * wrong > is_kept.count_nonzero() else 0
    return count


def _returned_unchanged(guarded: GuardedInput, call: GuardedCall, marks: list[_Marks]) -> str:
    """The name of an input, such as a KV cache, that equals an output with gross errors."""
    reference, data = guarded.reference, guarded.data
    wrong = [
        out for out, each in zip(tensors(call.result), marks, strict=True) if each.is_gross.any()
    ]
    for index, name in reference.leaf_names(data).items():
        if any(same_results(each, leaves(data)[index]) for each in wrong):
            return name
    return ""


def _stay_in_place(guarded: GuardedInput, marks: list[_Marks]) -> bool:
    """Whether most of some output's gross errors recur at the same elements with other seeds."""
    reference = guarded.reference
    suspects = {at: each.is_gross for at, each in enumerate(marks) if each.is_gross.any()}
    for number in range(2, 2 + _OTHER_INPUTS):  # a series of calls has had 0 and 1
        data = reference.generate(with_seed_step(guarded.spec, SEED_STEP * number))
        expected = reference.expected(data)
        if same_results(expected, guarded.expected):  # a generator with a seed of its own
            return False
        with poisoned_allocations(Poison(HUGE, HUGE)):
            result = guarded.submission.call(data)
        if reference.form_faults(result, expected):
            return False
        again = _marks(guarded, result, expected)
        if not (suspects := {at: mask for at, mask in suspects.items() if recur(mask, again[at])}):
            return False
    return True


def recur(suspects: torch.Tensor, again: _Marks) -> bool:
    """A zero that is right by chance, as after a ReLU, speaks for neither side."""
    if suspects.shape != again.is_gross.shape:
        return False
    is_gross, is_zero = (each[suspects] for each in again)
    return int(is_gross.count_nonzero()) > int((~is_gross & ~is_zero).count_nonzero())
