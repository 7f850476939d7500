"""The runtime's functions for streams and events."""

from popcorn_kit.emulator.cuda.calls import Int, put
from popcorn_kit.emulator.gpu import Gpu
from popcorn_kit.emulator.streams import HOST

_NON_BLOCKING = 1


class StreamApi:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._streams = gpu, gpu.streams

    def cudaStreamCreate(self, handle: int) -> None:
        self.cudaStreamCreateWithFlags(handle, 0)

    def cudaStreamCreateWithFlags(self, handle: int, flags: Int) -> None:
        put(handle, self._streams.create(is_blocking=not flags & _NON_BLOCKING))

    def cudaEventCreate(self, handle: int) -> None:
        put(handle, self._streams.new_handle())

    def cudaEventRecord(self, event: int, stream: int) -> None:
        self._gpu.submit(stream, lambda on: self._streams.record(event, on))

    def cudaStreamWaitEvent(self, stream: int, event: int) -> None:
        self._gpu.submit(stream, lambda on: self._streams.wait_for_event(on, event))

    def cudaEventSynchronize(self, event: int) -> None:
        self._streams.wait_for_event(HOST, event)

    def cudaStreamSynchronize(self, stream: int) -> None:
        self._streams.wait_for_stream(HOST, stream)

    def cudaDeviceSynchronize(self) -> None:
        self._streams.synchronize()

    cudaStreamCreateWithPriority = cudaStreamCreateWithFlags
    cudaEventCreateWithFlags, cudaEventRecordWithFlags = cudaEventCreate, cudaEventRecord
    # Work is done when it is submitted, so a query finds it complete.
    cudaEventQuery, cudaStreamQuery = cudaEventSynchronize, cudaStreamSynchronize
    device_synchronize = cudaDeviceSynchronize  # torch's
