"""The one device that this process sees, and its clock."""

import os
import platform
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch

from popcorn_kit import __version__
from popcorn_kit.base.hashing import hash_of
from popcorn_kit.model.result import Environment

T = TypeVar("T")

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda:0")  # without a GPU, the emulated one

_STEERING_VARIABLES = (
    *("CUBLAS", "CUDNN", "CUSOLVER", "NVIDIA_TF32", "LD_LIBRARY_PATH", "LD_PRELOAD"),
    *("TORCH_ALLOW", "TORCH_BLAS", "TORCH_CUDNN", "TORCH_LINALG"),
)

# Bound before any submission is imported, so that it cannot affect timing by replacing them.
now_ns = time.perf_counter_ns
_synchronize = torch.cuda.synchronize
_sleep: Callable[[int], None] = torch.cuda._sleep
_CYCLES_PER_US = 2000  # about the fastest clock of any GPU


class Event(torch.cuda.Event):
    """torch's event, with its methods bound for the same reason."""

    record: Any = torch.cuda.Event.record
    query: Any = torch.cuda.Event.query
    elapsed_time: Any = torch.cuda.Event.elapsed_time


@cache
def properties() -> Any:
    return torch.cuda.get_device_properties(DEVICE)


@cache
def environment() -> Environment:
    versions = platform.python_version(), str(torch.__version__)
    if not ON_GPU:
        return Environment("cpu", f"{platform.machine()} CPU", *versions)
    gpu = properties()
    clock_khz, bus_bits = (
        getattr(gpu, key, 0) for key in ("memory_clock_rate", "memory_bus_width")
    )
    return Environment(
        "cuda",
        gpu.name,
        *versions,
        memory_bytes=gpu.total_memory,
        uuid=str(gpu.uuid),
        sm=gpu.major * 10 + gpu.minor,
        multiprocessors=gpu.multi_processor_count,
        peak_bytes_per_s=2 * clock_khz * 1e3 * bus_bits / 8 or None,
        l2_bytes=gpu.L2_cache_size,
        cuda=torch.version.cuda,
    )


def libraries() -> str:
    """A hash of what a problem's code may compute with, apart from its own files and the device."""
    # The name of a package's record has its version.
    names = {path.name for folder in sys.path for path in Path(folder).glob("*-info")}
    variables = (each for each in os.environ.items() if each[0].startswith(_STEERING_VARIABLES))
    return hash_of(__version__, sorted(names), sorted(variables))


def gpu_count() -> int:
    return torch.cuda.device_count() if ON_GPU else 0


def seconds() -> float:
    return now_ns() / 1e9


def seed(value: int) -> None:
    """As `torch.manual_seed`, which spends a millisecond on the devices that are absent."""
    torch.default_generator.manual_seed(value)
    if ON_GPU:
        torch.cuda.manual_seed(value)


def synchronize() -> None:
    if ON_GPU:
        _synchronize()


def raise_launch_error() -> None:
    """Launch a tiny kernel, so that torch raises the error of any unchecked failed launch."""
    if ON_GPU:
        torch.ones(1, device=DEVICE)


def reserved_bytes() -> int:
    """The GPU memory that torch holds in this process."""
    return int(_memory_statistics().get("reserved_bytes", {}).get("all", {}).get("current", 0))


def bytes_ever_allocated() -> int:
    """The sum of torch's allocations on the GPU, with those that it has freed."""
    return int(_memory_statistics().get("allocated_bytes", {}).get("all", {}).get("allocated", 0))


def others_bytes() -> int:
    """The GPU memory in use outside of this process's tensors, or 0 if CUDA cannot say yet."""
    if reserved := reserved_bytes():  # without a context, the question would create one
        with suppress(RuntimeError):  # after a kernel's fault
            free, total = torch.cuda.mem_get_info(DEVICE)
            return total - free - reserved
    return 0


def failed_allocations() -> int:
    return int(_memory_statistics().get("num_ooms", 0))


def _memory_statistics() -> dict[str, Any]:
    return torch.cuda.memory_stats_as_nested_dict(DEVICE) if ON_GPU else {}


def release_memory() -> None:
    with suppress(RuntimeError):  # a kernel's fault recurs in the next call, which reports it
        torch.cuda.empty_cache()


def finish_queued_work() -> bool:
    """Wait for the GPU, as loading a new kernel would. False if a graph's capture forbids that."""
    if reserved_bytes():
        with suppress(RuntimeError):
            if torch.cuda.is_current_stream_capturing():
                return False
            _synchronize()
    return True


def clear_l2() -> None:
    """Queue a 256 MiB fill, which evicts L2."""
    torch.empty(1 << 25, dtype=torch.int64, device=DEVICE).fill_(42)


def hold(microseconds: float) -> None:
    """Queue a kernel that touches no memory, and lasts at least about this long."""
    _sleep(int(microseconds * _CYCLES_PER_US))


def timed(call: Callable[[], T], clears: int = 1, event: type[Event] = Event) -> tuple[T, float]:
    """Return the call's result and its time in microseconds, with the server's order of steps."""
    if not ON_GPU:
        started = now_ns()
        result = call()
        return result, (now_ns() - started) / 1e3
    _synchronize()
    start, end = event(enable_timing=True), event(enable_timing=True)
    # No synchronisation after the clear, so it hides the host's launch overhead, as on the server.
    for _ in range(clears):
        clear_l2()
    start.record()
    result = call()
    end.record()
    _synchronize()
    return result, start.elapsed_time(end) * 1e3
