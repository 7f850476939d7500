"""The emulated GPU: launching kernels, and keeping what went wrong."""

import ctypes
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field

from popcorn_kit.base.cuda.gpus import DEFAULT_GPU
from popcorn_kit.base.linux import usable_memory
from popcorn_kit.emulator import abi, native
from popcorn_kit.emulator.abi import Cause
from popcorn_kit.emulator.allocations import Allocations
from popcorn_kit.emulator.budget import CALL_OVERHEAD, Budget
from popcorn_kit.emulator.counting import Counting
from popcorn_kit.emulator.cuda_headers import Status
from popcorn_kit.emulator.execution import Execution, prepared
from popcorn_kit.emulator.faults import (
    FaultReport,
    not_emulated,
    readable_name,
    too_little_memory,
    too_much_work,
)
from popcorn_kit.emulator.kernels import Compiled, Kernel
from popcorn_kit.emulator.limits import CudaError, LaunchConfig, check_launch
from popcorn_kit.emulator.models import MODELS, GpuModel
from popcorn_kit.emulator.ptx.syntax import UnsupportedError
from popcorn_kit.emulator.sampling import run_sample
from popcorn_kit.model.protocol import SHARE_OF_MEMORY, Symptom

_LARGE_BYTES = 1 << 20
# These faults can cause a race, so they are reported before it. A race can cause any other.
_BEFORE_RACES = (Cause.DIFFERENT_BARRIERS, Cause.BYPASSED, Cause.BLOCKED, Cause.NOT_A_MEMBER)


class NoRoomError(MemoryError):
    """This machine's memory is too small, though the card's would do."""


@dataclass
class Call:
    """What has happened on the GPU during one call of a submission."""

    kernels: dict[str, None] = field(default_factory=dict)  # the names of those launched
    stop: Symptom | None = None  # why the GPU does no more work
    # Uses of undefined values. They are faults only if the result depends on `undefined`.
    suspects: list[Symptom] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # what a GPU may do differently
    last_error: CudaError | None = None  # as cudaGetLastError would return it


@dataclass
class Gpu:
    is_in_use: bool = False  # whether it stands in for this process's CUDA device
    model: GpuModel = MODELS[DEFAULT_GPU]
    needs_exact_products: bool = False  # whether the problem's tolerance is below fp16's rounding
    memory: Allocations = field(default_factory=Allocations)
    call: Call = field(default_factory=Call)
    budget: Budget = field(default_factory=Budget)
    fill: int | None = None  # the byte that new memory consists of
    undefined: int = 0  # the same for shared and local memory, and for a shuffle from no lane
    counting: Counting | None = None
    compiled: list[Compiled] = field(default_factory=list)  # all that the submission has built
    current_stream: int = 0
    captured: list[Callable[[], object]] | None = None  # the graph that is being recorded
    # The host code may crash on what follows a fault, so a fault is reported at once.
    on_stop: Callable[[Symptom], None] = lambda symptom: None
    on_guess: Callable[[], None] = lambda: None
    # Entered for work that a GPU would do far sooner. It gets a function that describes the work.
    while_emulating: Callable[[Callable[[], str]], AbstractContextManager[object]] = nullcontext

    def stop(self, symptom: Symptom) -> None:
        if self.call.stop is None:
            self.call.stop = symptom
            self.on_stop(symptom)

    def note_host_read(self) -> None:
        """Host code is about to see the values of device memory."""
        if not (self.budget.has_true_values or self.budget.is_guessing):
            self.budget.is_guessing = True
            self.on_guess()

    @contextmanager
    def stopping_if_unsupported(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            self.stop(not_emulated(str(error)))
        except native.CompilerError as error:
            message = f"The emulator needs g++ to build itself. Install it, or set CXX. {error}"
            self.stop(Symptom("missing-dependency", message))
        except NoRoomError:
            self.stop(too_little_memory())

    def require_room_on_card(self, size: int) -> None:
        if size > self.model.memory_bytes:
            raise CudaError(
                Status.MemoryAllocation, f"{size / 2**30:,.0f} GiB on the {self.model.card}"
            )

    def require_room_on_host(self, size: int) -> None:
        is_touched = self.budget.has_true_values  # placeholders take no memory
        if is_touched and self.memory.total_bytes + size > SHARE_OF_MEMORY * usable_memory():
            raise NoRoomError

    def submit(self, stream: int, work: Callable[[], object]) -> None:
        """Do the work, or leave it to the graph that is being captured, unless its stream is 0."""
        if self.captured is not None and stream:
            self.captured.append(work)
        elif self.call.stop is None:
            work()

    def launch(
        self, kernel: Kernel, config: LaunchConfig, parameters: bytes, stream: int = 0
    ) -> None:
        """Raise CudaError if the driver would refuse. A fault in the kernel stops the GPU."""
        with self.stopping_if_unsupported():
            check_launch(self.model, kernel, config)
            self.submit(stream, lambda: self._run(kernel, config, parameters))

    def write(self, stream: int, size: int, change: Callable[[], object]) -> None:
        """Submit a fill or a copy. A large one is skipped once the values are placeholders."""

        def work() -> None:
            self.budget.final_stores = []
            if self.budget.has_true_values or size < _LARGE_BYTES:
                change()

        self.submit(stream, work)

    def _run(self, kernel: Kernel, config: LaunchConfig, parameters: bytes) -> None:
        self.call.kernels[kernel.name] = None
        self.budget.spent += CALL_OVERHEAD
        self.budget.final_stores = []
        if self.call.stop or self.budget.is_used_up:
            return self.stop(too_much_work())
        with (
            self.stopping_if_unsupported(),
            prepared(self.model, kernel, config, parameters, self.undefined) as execution,
            self.while_emulating(lambda: _progress(execution)),
        ):
            for fault in sorted(self._execute(execution, config), key=_priority):
                symptom = FaultReport(fault, kernel, config).symptom()
                if not fault.is_suspect:
                    self.stop(symptom)
                elif all(symptom.lines != known.lines for known in self.call.suspects):
                    self.call.suspects.append(symptom)
        if self.budget.samples and self.memory.is_shared_with_host:
            self.note_host_read()  # the host can read such memory without our seeing it
        return None

    def _execute(self, execution: Execution, config: LaunchConfig) -> list[abi.Fault]:
        if self.budget.samples:
            return run_sample(execution, self.budget)
        counts = (abi.Counts * (execution.launch.op_count if self.counting else 0))()
        if self.counting:
            execution.launch.counts = ctypes.addressof(counts)
            execution.launch.sample = self.counting.sample
        outcome = execution.run([range(execution.clusters)], self.budget.room)
        self.budget.spent += outcome.work
        if self.counting:
            self.counting.add(execution.kernel, config, list(counts), outcome.clusters_run)
        if outcome.is_over_limit and all(each.is_suspect for each in outcome.found):
            share = max(outcome.clusters_run, 1) / execution.clusters
            self.budget.spent += math.ceil(outcome.work / share) - outcome.work
            self.stop(too_much_work())
        return outcome.found


def _progress(execution: Execution) -> str:
    share = execution.outcome.clusters_run / execution.clusters
    return f"{readable_name(execution.kernel.name)} is {share:.0%} done"


def _priority(fault: abi.Fault) -> tuple[bool, bool, bool]:
    return (
        fault.cause not in _BEFORE_RACES,
        fault.cause != Cause.RACE,
        fault.cause == Cause.UNDEFINED_SHUFFLE,
    )
