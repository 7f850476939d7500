"""Whose fault it is when memory runs out: the submission's, the kit's or the machine's."""

import re
from typing import Literal

from popcorn_kit.base.cuda.memory_errors import means_out_of_memory
from popcorn_kit.emulator.models import MODELS
from popcorn_kit.engine.steps import Outcome
from popcorn_kit.engine.worker_client import WorkerClient
from popcorn_kit.model.coverage import TOO_LITTLE_MEMORY
from popcorn_kit.model.findings import Finding, skipped
from popcorn_kit.model.protocol import OVERHEAD_SHARE, Crowding, Fault
from popcorn_kit.model.result import Environment
from popcorn_kit.source.submission import Submission

_ON_GPU = re.compile(r"cuda|ALLOC_FAILED", re.IGNORECASE)
_REQUEST = re.compile(r"Tried to allocate ([\d.]+) GiB")
_GIB = 1 << 30
_TIGHT_SHARE = 0.5  # of the card. If others hold more, an allocation may have failed unchecked


def is_out_of_memory(fault: Fault) -> bool:
    return means_out_of_memory(fault.types, fault.message)


def crowded_out(
    outcome: Outcome, crowding: Crowding, here: Environment, was_alone: bool
) -> Literal["memory", "unclear"] | None:
    """Whether the GPU's other users may have spoilt a step: by their memory, or in some way."""
    if here.device != "cuda" or not (crowding.has_company or crowding.others_bytes):
        return None
    codes = {each.code for each in outcome.findings}
    has_run_out = "out-of-memory" in codes or (crowding.has_run_out and not outcome.failures)
    if was_alone:  # another try helps only if the memory is held by runs that wait for this one
        is_held = crowding.others_bytes > OVERHEAD_SHARE * here.memory_bytes
        return "memory" if has_run_out and is_held and crowding.has_company else None
    if has_run_out:
        return "memory"
    is_tight = crowding.has_run_out or crowding.others_bytes > _TIGHT_SHARE * here.memory_bytes
    was_slowed = crowding.has_company and "timeout" in codes
    return "unclear" if outcome.failures and (is_tight or was_slowed) else None


def out_of_memory(
    fault: Fault, summary: str, client: WorkerClient, submission: Submission
) -> Finding:
    """The finding for running out of memory. It is a failure only if the server would run out."""
    if not fault.by_submission:
        return skipped(TOO_LITTLE_MEMORY, client.case)
    here, server_bytes = client.environment, MODELS[submission.gpu].memory_bytes
    request = _REQUEST.search(fault.message)
    fits_nowhere = request and float(request[1]) * _GIB > server_bytes
    if here.uuid and _ON_GPU.search(fault.message) and not fits_nowhere:
        state = client.host.gpu_state(here.uuid)
        used = (state and state.used_bytes) or 0
        # Others may have freed their memory by now, so what the worker saw counts too.
        others = used - int(fault.attributes.get("reserved_bytes", 0))
        others = max(others, client.sharing.crowding.others_bytes)
        if (room := here.memory_bytes - others) < (1 - OVERHEAD_SHARE) * server_bytes:
            message = (
                f"The GPU ran out of memory, but only {room / _GIB:.1f} GiB of it were left for "
                f"tensors, and the server's {submission.gpu} has {server_bytes / _GIB:.0f} GiB. "
                "Look for other programs in `nvidia-smi` and for a cudaMalloc that is never freed, "
                f"or take a larger GPU. {summary}"
            )
            return Finding("out-of-memory", message, "not-run", case=client.case)
    return Finding("out-of-memory", f"The submission ran out of memory. {summary}")
