"""The runtime's functions about the device and its errors, and those of torch's CUDA part."""

import ctypes
from functools import cache

from popcorn_kit.emulator import models
from popcorn_kit.emulator.cuda.calls import HostCalls, Int, put, put_int, text_at
from popcorn_kit.emulator.cuda_headers import DeviceAttribute, Status
from popcorn_kit.emulator.gpu import Gpu
from popcorn_kit.emulator.limits import CudaError
from popcorn_kit.emulator.models import GpuModel
from popcorn_kit.emulator.ptx.syntax import UnsupportedError
from popcorn_kit.model.protocol import Symptom

_VERSION = 13000  # CUDA 13.0
_TORCH_CUDA_DEVICE = 1  # a c10::Device of type CUDA and index 0


def _attributes(model: GpuModel) -> dict[int, int]:
    return {
        DeviceAttribute.MaxThreadsPerBlock: models.MAX_THREADS,
        DeviceAttribute.MaxBlockDimX: models.MAX_BLOCK[0],
        DeviceAttribute.MaxBlockDimY: models.MAX_BLOCK[1],
        DeviceAttribute.MaxBlockDimZ: models.MAX_BLOCK[2],
        DeviceAttribute.MaxGridDimX: models.MAX_GRID[0],
        DeviceAttribute.MaxGridDimY: models.MAX_GRID[1],
        DeviceAttribute.MaxGridDimZ: models.MAX_GRID[2],
        DeviceAttribute.MaxSharedMemoryPerBlock: models.DEFAULT_SHARED_BYTES,
        DeviceAttribute.TotalConstantMemory: 64 << 10,
        DeviceAttribute.WarpSize: models.WARP,
        DeviceAttribute.MaxRegistersPerBlock: models.REGISTERS,
        DeviceAttribute.ClockRate: model.clock_khz,
        DeviceAttribute.MultiProcessorCount: model.multiprocessors,
        DeviceAttribute.CanMapHostMemory: 1,
        DeviceAttribute.ConcurrentKernels: 1,
        DeviceAttribute.MemoryClockRate: model.memory_khz,
        DeviceAttribute.GlobalMemoryBusWidth: model.bus_bits,
        DeviceAttribute.L2CacheSize: model.l2_bytes,
        DeviceAttribute.MaxThreadsPerMultiProcessor: model.threads,
        DeviceAttribute.UnifiedAddressing: 1,
        DeviceAttribute.ComputeCapabilityMajor: model.sm // 10,
        DeviceAttribute.ComputeCapabilityMinor: model.sm % 10,
        DeviceAttribute.GlobalL1CacheSupported: 1,
        DeviceAttribute.LocalL1CacheSupported: 1,
        DeviceAttribute.MaxSharedMemoryPerMultiprocessor: model.shared_bytes,
        DeviceAttribute.MaxRegistersPerMultiprocessor: models.REGISTERS,
        DeviceAttribute.ManagedMemory: 1,
        DeviceAttribute.ConcurrentManagedAccess: 1,
        DeviceAttribute.CooperativeLaunch: 1,
        DeviceAttribute.MaxSharedMemoryPerBlockOptin: model.block_shared_bytes,
        DeviceAttribute.MaxBlocksPerMultiprocessor: model.blocks,
        DeviceAttribute.MaxPersistingL2CacheSize: model.persisting_l2_bytes,
        DeviceAttribute.MaxAccessPolicyWindowSize: 128 << 20 if model.sm >= 80 else 0,
        DeviceAttribute.ReservedSharedMemoryPerBlock: model.reserved_shared_bytes,
        DeviceAttribute.MemoryPoolsSupported: 1,
        DeviceAttribute.ClusterLaunch: int(model.sm >= 90),
    }


@cache
def _static_string(text: str) -> "ctypes.Array[ctypes.c_char]":
    """A C string that is never freed, since the caller keeps the pointer."""
    return ctypes.create_string_buffer(text.encode())


class DeviceApi:
    def __init__(self, gpu: Gpu, calls: HostCalls) -> None:
        self._gpu, self._calls = gpu, calls
        self._latest: CudaError | None = None  # what cudaGetLastError last returned

    def _succeed(self) -> None:
        """The emulated GPU needs no setting up, and has no caches to tune."""

    cudaRegisterFatBinaryEnd = cudaUnregisterFatBinary = cuInit = _succeed
    cudaStreamDestroy = cudaEventDestroy = _succeed
    cudaFuncSetCacheConfig = cudaDeviceSetCacheConfig = cudaDeviceSetLimit = _succeed
    cudaStreamSetAttribute = cudaMemPrefetchAsync = _succeed
    # torch's functions. They return 0, which is also the only device's index.
    current_device = ExchangeDevice = MaybeExchangeDevice = SetDevice = MaybeSetDevice = _succeed
    set_device = _succeed

    def cudaGetDevice(self, device: int) -> None:
        put_int(device, 0)

    def cudaSetDevice(self, device: Int) -> None:
        if device:
            raise CudaError(Status.InvalidDevice)

    def cudaGetDeviceCount(self, count: int) -> None:
        put_int(count, 1)

    def cudaDeviceGetAttribute(self, value: int, attribute: Int) -> None:
        if attribute not in (known := _attributes(self._gpu.model)):
            raise UnsupportedError(f"device attribute {attribute}")
        put_int(value, known[attribute])

    def cuDeviceGetName(self, name: int, size: Int) -> None:
        text = self._gpu.model.name.encode()[: size - 1] + b"\0"
        ctypes.memmove(name, text, len(text))

    def cudaRuntimeGetVersion(self, version: int) -> None:
        put_int(version, _VERSION)

    cudaDriverGetVersion, cuDeviceGetAttribute = cudaRuntimeGetVersion, cudaDeviceGetAttribute

    def cudaGetDriverEntryPoint(self, name: int, pointer: int, _: int, status: int) -> None:
        put(pointer, self._calls.pointer_to(text_at(name)))
        put_int(status, 0)

    def cudaGetDriverEntryPointByVersion(
        self, name: int, pointer: int, _: Int, flags: int, status: int
    ) -> None:
        self.cudaGetDriverEntryPoint(name, pointer, flags, status)

    def cudaPeekAtLastError(self) -> int:
        self._latest = self._gpu.call.last_error
        return self._latest.status if self._latest else Status.Success

    def cudaGetLastError(self) -> int:
        status = self.cudaPeekAtLastError()
        self._gpu.call.last_error = None
        return status

    def _error(self, status: int) -> CudaError:
        for error in (self._gpu.call.last_error, self._latest):
            if error and error.status == status:
                return error
        return CudaError(Status(status))

    def cudaGetErrorString(self, status: Int) -> int:
        return ctypes.addressof(_static_string(self._error(status).text))

    cudaGetErrorName = cudaGetErrorString

    def cuGetErrorString(self, status: Int, text: int) -> None:
        put(text, self.cudaGetErrorString(status))

    def c10_cuda_check_implementation(self, status: Int) -> None:
        if status:
            self._gpu.stop(Symptom("cuda-error", f"{self._error(status)}."))

    def GetDevice(self, index: int) -> None:
        put(index, 0, ctypes.c_int8)

    def device_count(self) -> int:
        return 1

    def getCurrentCUDAStream(self) -> tuple[int, int]:
        return _TORCH_CUDA_DEVICE, self._gpu.current_stream

    def getDefaultCUDAStream(self) -> tuple[int, int]:
        return _TORCH_CUDA_DEVICE, 0

    def stream(self, this: int) -> int:
        return ctypes.c_uint64.from_address(this + 8).value
