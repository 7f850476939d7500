"""Answering the calls that the stubs of linking.py pass on.

A function of an Api class has the name of the one that it stands for, and takes its arguments as
words. It returns nothing for success, or else the call's result.
"""

import atexit
import ctypes
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias

from popcorn_kit.emulator import native
from popcorn_kit.emulator.cuda.linking import ARGUMENT_WORDS
from popcorn_kit.emulator.cuda_headers import Status
from popcorn_kit.emulator.faults import not_emulated
from popcorn_kit.emulator.gpu import Gpu
from popcorn_kit.emulator.limits import CudaError
from popcorn_kit.emulator.ptx.names import readable_name

# An argument of 32 bits. The rest of its word is undefined.
Int: TypeAlias = Annotated[int, 32]
_Words = ctypes.POINTER(ctypes.c_uint64)
_HOST_CALL = ctypes.CFUNCTYPE(None, ctypes.c_char_p, _Words)
_DIRECT_CALL = ctypes.CFUNCTYPE(ctypes.c_uint64, *[ctypes.c_uint64] * ARGUMENT_WORDS)
_LIBRARIES = {"cublas": "cuBLAS", "cudnn": "cuDNN", "cusolver": "cuSOLVER", "cusparse": "cuSPARSE"}
_LIBRARIES |= {"cufft": "cuFFT", "curand": "cuRAND", "nvrtc": "NVRTC", "nccl": "NCCL"}


def put(address: int, value: int, kind: Any = ctypes.c_uint64) -> None:
    """Store a result where a pointer argument says, unless that is null."""
    if address:
        kind.from_address(address).value = value


def put_int(address: int, value: int) -> None:
    put(address, value, ctypes.c_int)


def items_at(address: int, count: int, kind: Any = ctypes.c_uint64) -> list[int]:
    return list((kind * count).from_address(address)) if count else []


def text_at(address: int) -> str:
    return ctypes.string_at(address).decode()


class HostCalls:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._functions: dict[str, tuple[Callable[..., Any], list[int]]] = {}
        self._callbacks: dict[str, Any] = {}

    def add(self, *apis: object) -> None:
        for api in apis:
            for name, function in inspect.getmembers(api, inspect.ismethod):
                parameters = inspect.signature(function).parameters.values()
                masks = [(1 << (32 if each.annotation == Int else 64)) - 1 for each in parameters]
                self._functions[name] = function, masks

    def connect(self) -> None:
        """Route the stubs' calls to this object. This builds the core, if necessary."""
        core = native.core()
        if "" not in self._callbacks:
            self._callbacks[""] = _HOST_CALL(self._on_stub)
            atexit.register(core.emu_set_host_call, None)
        core.emu_set_host_call(self._callbacks[""])

    def pointer_to(self, name: str) -> int:
        """A C function pointer, as the driver hands them out by name."""
        if name not in self._callbacks:
            self._callbacks[name] = _DIRECT_CALL(lambda *words: self._answer(name, words)[0])
        return ctypes.cast(self._callbacks[name], ctypes.c_void_p).value or 0

    def _on_stub(self, name: bytes, words: Any) -> None:
        words[0], words[1] = self._answer(name.decode(), words[:ARGUMENT_WORDS])

    def _answer(self, symbol: str, words: Sequence[int]) -> tuple[int, int]:
        name = _plain_name(symbol)
        if name not in self._functions:
            library = next((v for k, v in _LIBRARIES.items() if k in name.lower()), None)
            self._gpu.stop(not_emulated(f"{library} ({name})" if library else name))
            return Status.NotSupported, 0
        function, masks = self._functions[name]
        try:
            with self._gpu.stopping_if_unsupported():
                result = function(*(word & mask for word, mask in zip(words, masks, strict=False)))
                return result if isinstance(result, tuple) else (result or 0, 0)
        except CudaError as error:
            self._gpu.call.last_error = error
            return error.status, 0
        except Exception as error:  # ctypes would only print it, and the run would go on unchecked
            self._gpu.stop(not_emulated(f"this use of {name} ({error!r})"))
        return Status.NotSupported, 0


def _plain_name(symbol: str) -> str:
    """The name without its C++ namespaces, its underscores in front, and its version."""
    if symbol.startswith("_Z"):
        return readable_name(symbol)
    return re.sub(r"^__|(?:_v\d|_pt[sd][sz])+$", "", symbol)
