"""Handing a launch to the core."""

import ctypes
import math
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from popcorn_kit.base.linux import usable_cores
from popcorn_kit.emulator import abi, native
from popcorn_kit.emulator.allocations import Region, on_host
from popcorn_kit.emulator.kernels import Kernel
from popcorn_kit.emulator.limits import LaunchConfig, cluster_of, resident_clusters
from popcorn_kit.emulator.models import GpuModel

# A GPU would need most of a second for a warp this long, so its loop is taken to be endless.
WARP_INSTRUCTION_LIMIT = 1 << 28
_UNLIMITED = 2**63


@dataclass
class Execution:
    """A launch that is ready for the core, which can run its clusters in several parts."""

    kernel: Kernel
    clusters: int
    launch: abi.Launch
    outcome: abi.Outcome  # of the part that is running, or else the latest

    def run(
        self,
        ranges: Sequence[range],
        work_limit: float = math.inf,
        cluster_limit: int = 0,
        stores: abi.Stores | None = None,
    ) -> abi.Outcome:
        """Run the clusters with these numbers. core/launch.h explains the limits."""
        bounds = array("Q", [number for each in ranges for number in (each.start, len(each))])
        launch, self.outcome = self.launch, abi.Outcome()
        launch.cluster_ranges, launch.cluster_count = bounds.buffer_info()[0], sum(bounds[1::2])
        launch.work_limit, launch.cluster_limit = int(min(work_limit, _UNLIMITED)), cluster_limit
        launch.stores = stores and ctypes.addressof(stores)
        native.core().emu_launch(ctypes.byref(launch), ctypes.byref(self.outcome))
        return self.outcome


@contextmanager
def prepared(
    model: GpuModel, kernel: Kernel, config: LaunchConfig, parameters: bytes, fill: int
) -> Iterator[Execution]:
    """`fill` is the byte that undefined values consist of."""
    program, ops, memory = kernel.program, kernel.ops, kernel.module.memory
    # A kernel can take the address of a parameter, and a grid's barrier has a counter.
    arguments = memory.allocate(len(parameters), "the kernel's parameters", is_managed=True)
    barrier = memory.allocate(8) if config.is_cooperative else 0
    ctypes.memmove(arguments, parameters, len(parameters))
    constants = kernel.module.constants
    memory.add(on_host(constants.start), Region(on_host(constants.start), constants.size))
    regions, cluster = memory.table(), cluster_of(kernel, config)
    extents = [number for extent in program.shared for number in extent[1:]]
    shared = array("Q", [*extents, program.dynamic_shared_start, config.shared_bytes])
    launch = abi.Launch(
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
        communicates=program.communicates,
        grid=config.grid,
        block=config.block,
        cluster=cluster,
        multiprocessors=model.multiprocessors,
        resident_clusters=max(resident_clusters(model, kernel, config), 1),
        host_threads=usable_cores(),
        fill=fill,
        warp_instruction_limit=WARP_INSTRUCTION_LIMIT,
    )
    try:
        yield Execution(kernel, math.prod(config.grid) // math.prod(cluster), launch, abi.Outcome())
    finally:
        for key in (arguments, barrier, on_host(constants.start)):
            memory.remove(key)
