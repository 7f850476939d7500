"""The runtime's functions that register, describe and launch kernels."""

import ctypes
import struct
from collections.abc import Callable
from functools import cache, partial

from popcorn_kit.emulator import limits
from popcorn_kit.emulator.allocations import Region
from popcorn_kit.emulator.cuda.calls import Int, items_at, put, put_int, text_at
from popcorn_kit.emulator.cuda.fatbin import code_for
from popcorn_kit.emulator.cuda_headers import (
    FunctionAttribute,
    LaunchAttribute,
    Status,
    cudaFuncAttributes,
    cudaLaunchConfig_t,
)
from popcorn_kit.emulator.gpu import Gpu
from popcorn_kit.emulator.kernels import BuildInfo, Compiled, Kernel, LoadedModule
from popcorn_kit.emulator.limits import CudaError, Dimensions, LaunchConfig
from popcorn_kit.emulator.ptx.syntax import UnsupportedError

# The attributes that change no result: they steer caches and priorities.
_LAUNCH_HINTS = {
    LaunchAttribute.Ignore,
    LaunchAttribute.AccessPolicyWindow,
    LaunchAttribute.SynchronizationPolicy,
    LaunchAttribute.ClusterSchedulingPolicyPreference,
    LaunchAttribute.Priority,
    LaunchAttribute.MemSyncDomainMap,
    LaunchAttribute.MemSyncDomain,
    LaunchAttribute.PreferredSharedMemoryCarveout,
}
_FUNCTION_HINTS = {
    FunctionAttribute.PreferredSharedMemoryCarveout,
    FunctionAttribute.ClusterSchedulingPolicyPreference,
}


def _dim3(xy: int, z: int) -> Dimensions:
    """A dim3 that was passed by value, in two words."""
    return xy & 0xFFFFFFFF, xy >> 32, z


class KernelApi:
    def __init__(self, gpu: Gpu) -> None:
        self.build = BuildInfo()  # of the extension that is being loaded
        self._gpu = gpu
        self._modules: dict[int, Callable[[], LoadedModule]] = {}
        self._names: dict[int, tuple[int, str]] = {}  # by the address on the host
        self._pushed: list[tuple[Dimensions, Dimensions, int, int]] = []

    def variable(self, symbol: int) -> Region:
        if symbol not in self._names:
            raise CudaError(Status.InvalidSymbol)
        handle, name = self._names[symbol]
        return self._modules[handle]().variables[name]

    def _kernel(self, function: int) -> Kernel:
        if function not in self._names:
            raise CudaError(Status.InvalidDeviceFunction)
        handle, name = self._names[function]
        return self._modules[handle]().kernels[name]

    def _load(self, compiled: Compiled) -> LoadedModule:
        if not compiled.ptx:
            raise CudaError(Status.NoKernelImageForDevice)
        return LoadedModule(compiled.ptx, compiled.build, self._gpu.memory)

    def cudaRegisterFatBinary(self, wrapper: int) -> int:
        compiled = Compiled(*code_for(items_at(wrapper, 2)[1], self._gpu.model.sm), self.build)
        self._gpu.compiled.append(compiled)
        self._modules[wrapper] = cache(partial(self._load, compiled))
        return wrapper

    def cudaRegisterFunction(self, handle: int, on_host: int, _: int, name: int) -> None:
        self._names[on_host] = handle, text_at(name)

    cudaRegisterVar = cudaRegisterFunction

    def cudaInitModule(self) -> int:
        return 1

    def cudaPushCallConfiguration(
        self, grid_xy: int, grid_z: Int, block_xy: int, block_z: Int, shared: int, stream: int
    ) -> None:
        self._pushed.append((_dim3(grid_xy, grid_z), _dim3(block_xy, block_z), shared, stream))

    def cudaPopCallConfiguration(self, grid: int, block: int, shared: int, stream: int) -> None:
        pushed = self._pushed.pop()
        for address, sizes in ((grid, pushed[0]), (block, pushed[1])):
            ctypes.memmove(address, struct.pack("<3I", *sizes), 12)
        put(shared, pushed[2])
        put(stream, pushed[3])

    def cudaGetKernel(self, kernel: int, function: int) -> None:
        put(kernel, function)

    def _launch(self, function: int, config: LaunchConfig, arguments: int, stream: int) -> None:
        kernel = self._kernel(function)
        extents, parameters = kernel.parameters.extents, bytearray(kernel.parameters.size)
        for (_, start, size), address in zip(
            extents, items_at(arguments, len(extents)), strict=True
        ):
            parameters[start : start + size] = ctypes.string_at(address, size)
        self._gpu.launch(kernel, config, bytes(parameters), stream)

    def cudaLaunchKernel(
        self, function: int, xy: int, z: Int, b_xy: int, b_z: Int, at: int, shared: int, stream: int
    ) -> None:
        self._launch(function, LaunchConfig(_dim3(xy, z), _dim3(b_xy, b_z), shared), at, stream)

    def cudaLaunchCooperativeKernel(
        self, function: int, xy: int, z: Int, b_xy: int, b_z: Int, at: int, shared: int, stream: int
    ) -> None:
        config = LaunchConfig(_dim3(xy, z), _dim3(b_xy, b_z), shared, is_cooperative=True)
        self._launch(function, config, at, stream)

    def cudaLaunchKernelExC(self, config: int, function: int, arguments: int) -> None:
        read, stream = _read_config(config)
        self._launch(function, read, arguments, stream)

    def cudaFuncSetAttribute(self, function: int, attribute: Int, value: Int) -> None:
        kernel = self._kernel(function)
        if attribute == FunctionAttribute.MaxDynamicSharedMemorySize:
            model = self._gpu.model
            if value > (room := model.block_shared_bytes - kernel.static_shared_bytes):
                reason = (
                    f"on the {model.card} the kernel may have {room} bytes of dynamic shared memory"
                )
                raise CudaError(Status.InvalidValue, reason)
            kernel.dynamic_shared_limit = value
        elif attribute == FunctionAttribute.NonPortableClusterSizeAllowed:
            kernel.allows_large_clusters = bool(value)
        elif attribute not in _FUNCTION_HINTS:
            raise UnsupportedError(f"attribute {attribute} of cudaFuncSetAttribute")

    def cudaFuncGetAttributes(self, attributes: int, function: int) -> None:
        kernel, result = self._kernel(function), cudaFuncAttributes.from_address(attributes)
        result.sharedSizeBytes = kernel.static_shared_bytes
        result.constSizeBytes = kernel.module.constants.size
        result.localSizeBytes = kernel.program.local_bytes
        result.maxThreadsPerBlock = limits.max_threads(kernel)
        result.numRegs = kernel.registers
        result.ptxVersion = kernel.module.syntax.sm
        result.binaryVersion = self._gpu.model.sm
        result.cacheModeCA = 0
        result.maxDynamicSharedSizeBytes = limits.max_dynamic_shared(kernel)
        result.preferredShmemCarveout = -1  # no preference

    def cudaOccupancyMaxActiveBlocksPerMultiprocessor(
        self, blocks: int, function: int, threads: Int, shared: int
    ) -> None:
        put_int(
            blocks, limits.resident_blocks(self._gpu.model, self._kernel(function), threads, shared)
        )

    cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags = (
        cudaOccupancyMaxActiveBlocksPerMultiprocessor
    )

    def cudaOccupancyMaxActiveClusters(self, clusters: int, function: int, config: int) -> None:
        read, _ = _read_config(config)
        put_int(clusters, limits.resident_clusters(self._gpu.model, self._kernel(function), read))


def _read_config(address: int) -> tuple[LaunchConfig, int]:
    """The configuration and the stream in a cudaLaunchConfig_t."""
    config = cudaLaunchConfig_t.from_address(address)
    cluster, is_cooperative, starts_early = None, False, False
    for attribute in config.attrs[: config.numAttrs]:
        if attribute.id == LaunchAttribute.ClusterDimension:
            cluster = tuple(attribute.val.clusterDim)
        elif attribute.id == LaunchAttribute.Cooperative:
            is_cooperative = bool(attribute.val.cooperative)
        elif attribute.id == LaunchAttribute.ProgrammaticStreamSerialization:
            starts_early = bool(attribute.val.programmaticStreamSerializationAllowed)
        elif attribute.id not in _LAUNCH_HINTS:
            raise UnsupportedError(f"launch attribute {attribute.id}")
    grid, block = tuple(config.gridDim), tuple(config.blockDim)
    shared = config.dynamicSmemBytes
    return LaunchConfig(grid, block, shared, cluster, is_cooperative, starts_early), config.stream
