"""Sampling a case that is too large to run whole without a GPU."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from popcorn_kit.emulator.allocations import Region
from popcorn_kit.emulator.budget import Budget
from popcorn_kit.emulator.faults import too_much_work
from popcorn_kit.model.protocol import Observation, Sample, Symptom
from popcorn_kit.worker.emulation import GPU
from popcorn_kit.worker.emulation.calls import CALLS, dry_run
from popcorn_kit.worker.pytrees import Data, clone, in_memory_order, leaves, tensors, with_leaves
from popcorn_kit.worker.reference.declared import Reference
from popcorn_kit.worker.submission import LoadedSubmission
from popcorn_kit.worker.verify.probes import judge_officially, rejection

_WHOLE_WORK = 10**9  # with real inputs, sampling starts only after this much work


def sample(reference: Reference, submission: LoadedSubmission, request: Sample) -> Observation:
    """Call the submission at the case's real size. The emulator reports the kernels' faults."""
    submission.announce(request.spec)
    if request.has_values:
        data = reference.generate(request.spec)
        private_data, CALLS.allowance = (
            clone(data, reference.keeps_strides),
            Budget(_WHOLE_WORK, samples=True),
        )
    else:
        try:
            with dry_run() as generator:
                private_data = data = reference.generate(request.spec)
        except Exception:  # the generator needs its own true values
            return Observation((too_much_work(),))
        CALLS.allowance = replace(generator, spent=0)
        if generator.is_guessing:
            GPU.on_guess()
    result = submission.call(data)
    faults = _form_faults(reference, private_data, result)
    stores = CALLS.budgets[-1].final_stores
    if faults or not (request.has_values and stores and reference.compares_elements):
        return Observation(faults)
    return _compare_stored(reference, private_data, result, stores)


def _form_faults(reference: Reference, data: Data, result: object) -> tuple[Symptom, ...]:
    """Faults in the result's type, shape or dtype, which the server's checker may accept."""
    try:
        with dry_run() as budget:
            expected = reference.expected(data)
    except Exception:  # the reference needs true values
        return ()
    faults = () if budget.is_guessing else reference.form_faults(result, expected)
    return tuple(replace(each, may_pass_on_server=True) for each in faults)


def _compare_stored(
    reference: Reference, data: Data, result: object, stores: Sequence[Region]
) -> Observation:
    """Judge the elements that the sampled blocks stored, taking the rest from the reference."""
    masks = [_stored_elements(each, stores) for each in tensors(result)]
    if not any(mask.any() for mask in masks):
        return Observation()
    expected = reference.expected(data)
    triples = zip(masks, tensors(result), expected, strict=True)
    merged = (torch.where(mask, got, want.to(got.dtype)) for mask, got, want in triples)
    items = [next(merged) if isinstance(each, torch.Tensor) else each for each in leaves(result)]
    mixed = with_leaves(result, items)
    judgement = reference.judge(data, mixed, lambda: expected)
    if judgement.is_wrong:
        symptoms = judge_officially(reference, data, mixed).symptoms
    elif (few := judgement.tolerated) and 2 * few.wrong > masks[few.output].count_nonzero():
        # They are few only beside the elements that came from the reference.
        found = rejection(reference, data, mixed, expected, "Most elements are wrong.").symptoms
        symptoms = tuple(replace(each, may_pass_on_server=True) for each in found)
    else:
        return Observation()  # without the checker, which would run the reference again
    note = "Only the elements of the sampled blocks were compared."
    return Observation(tuple(replace(each, message=f"{each.message} {note}") for each in symptoms))


def _stored_elements(tensor: torch.Tensor, stores: Sequence[Region]) -> torch.Tensor:
    mask = torch.zeros_like(tensor, dtype=torch.bool, device="cpu")  # with the same strides
    start, width = tensor.data_ptr(), tensor.itemsize
    inside = [each for each in stores if start <= each.start < each.end <= start + tensor.nbytes]
    covered = [
        index
        for each in (inside if in_memory_order(tensor).is_contiguous() else ())
        for index in range(-((start - each.start) // width), (each.end - start) // width)
    ]
    in_memory_order(mask).view(-1)[torch.tensor(covered, dtype=torch.int64, device="cpu")] = True
    return mask.to(tensor.device)
