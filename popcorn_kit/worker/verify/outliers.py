"""Looking into the wrong elements of a result that a checker accepts because they are few."""

from dataclasses import replace

import torch

from popcorn_kit.model.protocol import Symptom
from popcorn_kit.worker.diff.compare import as_real
from popcorn_kit.worker.emulation.tensors import unemulated
from popcorn_kit.worker.poison import HUGE, Poison, as_bytes, consists_of, poisoned_allocations
from popcorn_kit.worker.pytrees import clone, leaves, tensors
from popcorn_kit.worker.verify.guarded_call import GuardedCall, GuardedInput

_GROSS = 0.25  # of the output's largest magnitude, which no rounding comes near


def gross_outliers(guarded: GuardedInput, call: GuardedCall, with_map: bool) -> list[Symptom]:
    """A failure for elements that are never written, or else a warning of gross errors."""
    if not ((found := call.judgement.tolerated) and found.wrong):
        return []
    rtol, atol = guarded.reference.shown_tolerance(guarded.data)
    candidates, is_gross = [], False
    for pair in zip(tensors(call.result), guarded.expected, strict=True):
        with unemulated(*pair) as plain:
            got, want = (as_real(each).float().reshape(-1).nan_to_num(0, 0, 0) for each in plain)
            error, size = (got - want).abs(), want.abs()
            is_wrong = error > atol + rtol * size
            is_gross |= bool(len(size) and (is_wrong & (error > _GROSS * size.max())).any())
            candidates.append(is_wrong & (got == 0))
    unwritten = _unwritten(guarded, candidates) if any(each.any() for each in candidates) else 0
    if not (unwritten or is_gross):
        return []
    judged = replace(call, judgement=replace(call.judgement, difference=found))
    difference = guarded.explained(judged, 0, with_map)
    if unwritten:
        message = (
            f"{unwritten:,} elements of the output keep the zeros that they start with, and are "
            "wrong. The checker lets so few pass. Check the grid size and the tail."
        )
        return [Symptom("unwritten-output", message, difference, may_pass_on_server=True)]
    message = (
        "Some elements are far from the reference's, though few enough for the checker. "
        "Unless a tie explains them, look for a fault at a boundary."
    )
    return [Symptom("tolerated-errors", message, difference)]


def _unwritten(guarded: GuardedInput, candidates: list[torch.Tensor]) -> int:
    """How many of these wrong zeros keep their poison if the output buffers start with that."""
    data = clone(guarded.data)
    for index in guarded.reference.buffers(data):
        as_bytes(leaves(data)[index]).fill_(HUGE)
    with poisoned_allocations(Poison(0, 0)):
        result = guarded.submission.call(data)
    count = 0
    for output, mask in zip(tensors(result), candidates, strict=False):
        with unemulated(output) as (plain,):
            if plain.numel() == len(mask):
                count += int((consists_of(plain.reshape(-1), HUGE) & mask).sum())
    return count
