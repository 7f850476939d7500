"""Whose fault it is when memory runs out: the submission's, the kit's or the machine's."""

import re

from popcorn_kit.base.cuda.memory_errors import means_out_of_memory
from popcorn_kit.emulator.models import MODELS
from popcorn_kit.engine.worker_client import WorkerClient
from popcorn_kit.model.coverage import TOO_LITTLE_MEMORY
from popcorn_kit.model.findings import Finding, skipped
from popcorn_kit.model.protocol import Fault
from popcorn_kit.source.submission import Submission

_ON_GPU = re.compile(r"cuda|ALLOC_FAILED", re.IGNORECASE)
_REQUEST = re.compile(r"Tried to allocate ([\d.]+) GiB")
_GIB = 1 << 30
_OVERHEAD = 0.05  # the share of a card that the driver, a context and its libraries may take


def is_out_of_memory(fault: Fault) -> bool:
    return means_out_of_memory(fault.types, fault.message)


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
        others = max(used - int(fault.attributes.get("reserved_bytes", 0)), 0)
        if (room := here.memory_bytes - others) < (1 - _OVERHEAD) * server_bytes:
            message = (
                f"The GPU ran out of memory, but only {room / _GIB:.1f} GiB of it were left for "
                f"tensors, and the server's {submission.gpu} has {server_bytes / _GIB:.0f} GiB. "
                "Look for other programs in `nvidia-smi` and for a cudaMalloc that is never freed, "
                f"or take a larger GPU. {summary}"
            )
            return Finding("out-of-memory", message, "not-run", case=client.case)
    return Finding("out-of-memory", f"The submission ran out of memory. {summary}")
