"""Keeping several outputs before checking one, as some evaluators do."""

from popcorn_kit.model.cases import with_seed_step
from popcorn_kit.model.protocol import KeepOutputs, Observation, Symptom
from popcorn_kit.model.stats import SEED_STEP
from popcorn_kit.worker.poison import same_bytes
from popcorn_kit.worker.pytrees import clone, tensors
from popcorn_kit.worker.reference.declared import Reference
from popcorn_kit.worker.submission import LoadedSubmission


def keep_outputs(
    reference: Reference, submission: LoadedSubmission, request: KeepOutputs
) -> Observation:
    """Find out whether calls on another input spoil the first call's output."""
    submission.announce(request.spec)
    data = reference.generate(request.spec)
    other = reference.generate(with_seed_step(request.spec, SEED_STEP))
    kept = [submission.call(clone(data))]
    as_returned = clone(kept[0])
    while len(kept) < request.calls:
        kept.append(submission.call(clone(other)))
        if not all(map(same_bytes, tensors(kept[0]), tensors(as_returned))):
            break
    else:
        return Observation()
    if reference.complaint(clone(data), as_returned) or not reference.complaint(data, kept[0]):
        return Observation()
    message = (
        f"Call {len(kept)} overwrites the output of call 1, and the board's evaluator keeps the "
        "outputs of several calls before it checks them. Return a new tensor from every call."
    )
    return Observation((Symptom("reused-output", message),))
