"""The runtime's functions about the device and its errors, and those of torch's CUDA part."""

import ctypes
from functools import cache

from popcorn_kit.emulator import models
from popcorn_kit.emulator.cuda.calls import HostCalls, Int, put, put_int, text_at
from popcorn_kit.emulator.gpu import Gpu
from popcorn_kit.emulator.limits import CudaError, Status
from popcorn_kit.emulator.models import GpuModel
from popcorn_kit.emulator.ptx.syntax import UnsupportedError
from popcorn_kit.model.protocol import Symptom

_VERSION = 13000
_TORCH_CUDA_DEVICE = 1  # a c10::Device of type CUDA and index 0


def _attributes(model: GpuModel) -> dict[int, int]:
    """By the numbers of cudaDeviceAttr."""
    return {
        **dict(enumerate((models.MAX_THREADS, *models.MAX_BLOCK, *models.MAX_GRID), 1)),
        **{8: models.DEFAULT_SHARED_BYTES, 9: 1 << 16, 10: models.WARP, 12: models.REGISTERS},
        **{13: model.clock_khz, 16: model.multiprocessors, 31: 1, 36: model.memory_khz},
        **{37: model.bus_bits, 38: model.l2_bytes, 39: model.threads, 41: 1},
        **{75: model.sm // 10, 76: model.sm % 10, 81: model.shared_bytes, 82: models.REGISTERS},
        **{95: 1, 97: model.block_shared_bytes, 106: model.blocks},
        **{111: model.reserved_shared_bytes, 115: 1, 120: int(model.sm >= 90)},
        **dict.fromkeys((19, 79, 80, 83, 89), 1),
        **{108: model.persisting_l2_bytes, 109: (128 << 20) * (model.sm >= 80)},
    }


@cache
def _kept(text: str) -> "ctypes.Array[ctypes.c_char]":
    return ctypes.create_string_buffer(text.encode())


class DeviceApi:
    def __init__(self, gpu: Gpu, calls: HostCalls) -> None:
        self._gpu, self._calls = gpu, calls
        self._latest: CudaError | None = None  # the error that the host has last asked for

    def _succeed(self) -> None:
        """Work is done when it is submitted, so nothing is left to wait for or to set up."""

    cudaRegisterFatBinaryEnd = cudaUnregisterFatBinary = cuInit = _succeed
    cudaDeviceSynchronize = cudaStreamSynchronize = cudaStreamWaitEvent = _succeed
    cudaStreamDestroy = cudaEventRecord = cudaEventSynchronize = cudaEventDestroy = _succeed
    cudaFuncSetCacheConfig = cudaDeviceSetCacheConfig = cudaDeviceSetLimit = _succeed
    cudaStreamSetAttribute = cudaMemPrefetchAsync = _succeed
    # torch's: the one device has the index 0.
    current_device = ExchangeDevice = MaybeExchangeDevice = SetDevice = MaybeSetDevice = _succeed
    set_device = device_synchronize = _succeed

    def cudaGetDevice(self, device: int) -> None:
        put_int(device, 0)

    def cudaSetDevice(self, device: Int) -> None:
        if device:
            raise CudaError(Status.INVALID_DEVICE_ORDINAL)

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

    def cudaStreamCreate(self, handle: int) -> None:
        put(handle, handle)  # any number but 0 serves

    cudaDriverGetVersion, cuDeviceGetAttribute = cudaRuntimeGetVersion, cudaDeviceGetAttribute
    cudaStreamCreateWithFlags = cudaEventCreate = cudaEventCreateWithFlags = cudaStreamCreate

    def cudaGetDriverEntryPoint(self, name: int, pointer: int, _: int, status: int) -> None:
        put(pointer, self._calls.pointer_to(text_at(name)))
        put_int(status, 0)

    def cudaGetDriverEntryPointByVersion(
        self, name: int, pointer: int, _: Int, flags: int, status: int
    ) -> None:
        self.cudaGetDriverEntryPoint(name, pointer, flags, status)

    def cudaPeekAtLastError(self) -> int:
        self._latest = self._gpu.call.last_error
        return self._latest.status if self._latest else 0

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
        return ctypes.addressof(_kept(self._error(status).text))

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
