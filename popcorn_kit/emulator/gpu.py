"""The emulated GPU: launching kernels, and keeping what went wrong."""

import ctypes
import os
import time
from array import array
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field

from popcorn_kit.base.cuda.gpus import DEFAULT_GPU
from popcorn_kit.base.linux import usable_cores
from popcorn_kit.emulator import abi, native
from popcorn_kit.emulator.abi import Cause
from popcorn_kit.emulator.allocations import Allocations, Region, on_host
from popcorn_kit.emulator.counting import Counting
from popcorn_kit.emulator.faults import FaultReport, not_emulated, too_large
from popcorn_kit.emulator.kernels import Compiled, Kernel
from popcorn_kit.emulator.limits import (
    CudaError,
    LaunchConfig,
    Status,
    check_launch,
    cluster_of,
    resident_clusters,
)
from popcorn_kit.emulator.models import MODELS, GpuModel
from popcorn_kit.emulator.ptx.syntax import UnsupportedError
from popcorn_kit.model.protocol import EMULATED_CALL_SECONDS, Symptom

_SHARE_OF_MEMORY = 4
_HARMLESS_ALONE = (Cause.UNWRITTEN_SHARED, Cause.UNDEFINED_SHUFFLE)
# These explain a race in the same block. Any other fault may be a race's consequence.
_BEFORE_RACES = (Cause.DIFFERENT_BARRIERS, Cause.BYPASSED, Cause.BLOCKED, Cause.NOT_A_MEMBER)


@dataclass
class Call:
    """What has happened on the GPU during one call of a submission."""

    seconds: float = 0
    kernels: dict[str, None] = field(default_factory=dict)  # the names of those launched
    stop: Symptom | None = None  # why the GPU does no more work
    # Uses of undefined values. They are faults only if the result depends on `undefined`.
    suspects: list[Symptom] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # what a GPU may do otherwise
    last_error: CudaError | None = None  # as cudaGetLastError would return it


@dataclass
class Gpu:
    model: GpuModel = MODELS[DEFAULT_GPU]
    memory: Allocations = field(default_factory=Allocations)
    call: Call = field(default_factory=Call)
    fill: int | None = None  # the byte that new memory consists of
    undefined: int = 0  # the same for shared and local memory, and for a shuffle from no lane
    counting: Counting | None = None
    compiled: list[Compiled] = field(default_factory=list)  # all that the submission has built
    current_stream: int = 0
    captured: list[Callable[[], object]] | None = None  # the graph that is being recorded
    # The host code may crash on what follows a fault, so the owner hears of one at once.
    on_stop: Callable[[Symptom], None] = lambda symptom: None
    while_emulating: Callable[[], AbstractContextManager[object]] = nullcontext

    def stop(self, symptom: Symptom) -> None:
        if self.call.stop is None:
            self.call.stop = symptom
            self.on_stop(symptom)

    @contextmanager
    def stopping_if_unsupported(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            self.stop(not_emulated(str(error)))
        except native.CompilerError as error:
            message = f"The emulator needs g++ to build itself. Install it, or set CXX. {error}"
            self.stop(Symptom("missing-dependency", message))

    def require_room(self, size: int) -> None:
        """Raise before an allocation that is too large for the GPU, or for this machine."""
        if size > self.model.memory_bytes:
            raise CudaError(
                Status.OUT_OF_MEMORY, f"{size / 2**30:,.0f} GiB on the {self.model.card}"
            )
        if size > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // _SHARE_OF_MEMORY:
            raise UnsupportedError(f"the memory for an allocation of {size / 2**30:,.1f} GiB")

    def submit(self, stream: int, work: Callable[[], object]) -> None:
        """Do the work. A graph that is being captured records it, unless its stream is 0."""
        if self.captured is not None and stream:
            self.captured.append(work)
        if self.call.stop is None:
            work()

    def launch(
        self, kernel: Kernel, config: LaunchConfig, parameters: bytes, stream: int = 0
    ) -> None:
        """Raise CudaError if the driver would refuse. A fault in the kernel stops the GPU."""
        with self.stopping_if_unsupported():
            check_launch(self.model, kernel, config)
            self.submit(stream, lambda: self._run(kernel, config, parameters))

    def _run(self, kernel: Kernel, config: LaunchConfig, parameters: bytes) -> None:
        self.call.kernels[kernel.name] = None
        if self.call.stop or self.call.seconds > EMULATED_CALL_SECONDS:
            return self.stop(too_large())
        with self.stopping_if_unsupported(), self.while_emulating():
            outcome = self._execute(kernel, config, parameters)
            faults = sorted(outcome.faults[: outcome.fault_count], key=_priority)
            for fault in faults:
                symptom = FaultReport(fault, kernel, config).symptom()
                if fault.cause not in _HARMLESS_ALONE:
                    self.stop(symptom)
                elif all(symptom.lines != known.lines for known in self.call.suspects):
                    self.call.suspects.append(symptom)
        return None

    def _execute(self, kernel: Kernel, config: LaunchConfig, parameters: bytes) -> abi.Outcome:
        program, ops, memory = kernel.program, kernel.ops, self.memory
        # A kernel can take the address of a parameter, and a grid's barrier has a counter.
        arguments = memory.allocate(len(parameters), "the kernel's parameters", is_managed=True)
        barrier = memory.allocate(8) if config.is_cooperative else 0
        ctypes.memmove(arguments, parameters, len(parameters))
        constants = kernel.module.constants
        memory.add(on_host(constants.start), Region(on_host(constants.start), constants.size))
        regions, outcome = memory.table(), abi.Outcome()
        extents = [number for extent in program.shared for number in extent[1:]]
        shared = array("Q", [*extents, program.dynamic_shared_start, config.shared_bytes])
        counts = (abi.Counts * (len(ops) if self.counting else 0))()
        launch = abi.Launch(
            counts=ctypes.addressof(counts) if self.counting else None,
            sample=self.counting.sample if self.counting else 0,
            ops=ctypes.addressof(ops),
            op_count=len(ops),
            literals=ctypes.cast(kernel.literals, ctypes.c_void_p),  # type: ignore[arg-type]
            literal_bytes=program.literal_bytes,
            register_bytes=program.register_bytes,
            local_bytes=program.local_bytes,
            regions=regions.buffer_info()[0],
            region_count=len(regions) // 2,
            shared_variables=shared.buffer_info()[0],
            shared_count=len(shared) // 2,
            parameters=arguments,
            parameter_bytes=len(parameters),
            constants=on_host(constants.start),
            constant_bytes=constants.size,
            grid_barrier=barrier,
            granule=program.granule,
            is_async=program.is_async,
            finds_races=kernel.module.build.manages_shared,
            grid=config.grid,
            block=config.block,
            cluster=cluster_of(kernel, config),
            multiprocessors=self.model.multiprocessors,
            resident_clusters=max(resident_clusters(self.model, kernel, config), 1),
            host_threads=usable_cores(),
            fill=self.undefined,
            seconds=EMULATED_CALL_SECONDS,
        )
        started = time.monotonic()
        native.core().emu_launch(ctypes.byref(launch), ctypes.byref(outcome))
        self.call.seconds += time.monotonic() - started
        for key in (arguments, barrier, on_host(constants.start)):
            memory.remove(key)
        if self.counting:
            self.counting.add(kernel, config, list(counts), outcome.clusters_run)
        return outcome


def _priority(fault: abi.Fault) -> tuple[bool, bool, bool]:
    return (
        fault.cause not in _BEFORE_RACES,
        fault.cause != Cause.RACE,
        fault.cause == Cause.UNDEFINED_SHUFFLE,
    )
