"""Encoding the maps of tensor copies, with the driver's checks."""

import ctypes
from collections.abc import Sequence

from popcorn_kit.emulator import abi
from popcorn_kit.emulator.cuda.calls import Int, items_at
from popcorn_kit.emulator.cuda_headers import CUtensorMap, ElementType, Status
from popcorn_kit.emulator.limits import CudaError
from popcorn_kit.emulator.ptx.syntax import UnsupportedError

_ELEMENT_BYTES: dict[int, int] = {
    ElementType.UINT8: 1,
    ElementType.UINT16: 2,
    ElementType.UINT32: 4,
    ElementType.INT32: 4,
    ElementType.UINT64: 8,
    ElementType.INT64: 8,
    ElementType.FLOAT16: 2,
    ElementType.FLOAT32: 4,
    ElementType.FLOAT64: 8,
    ElementType.BFLOAT16: 2,
    ElementType.FLOAT32_FTZ: 4,
    ElementType.TFLOAT32: 4,
    ElementType.TFLOAT32_FTZ: 4,
}


def tensor_map(
    kind: int,
    address: int,
    sizes: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    steps: Sequence[int],
    interleave: int,
    swizzle: int,
    fills_nan: int,
) -> bytes:
    """An encoded CUtensorMap. The innermost axis is first and has no stride. Strides are bytes."""
    if kind not in _ELEMENT_BYTES:
        raise UnsupportedError("a tensor map with packed elements")
    row = box[0] * _ELEMENT_BYTES[kind] if box else 0
    rules = {
        "1 to 5 dimensions": 1 <= len(sizes) <= 5,
        "an address that is a multiple of 16": address % 16 == 0,
        "sizes from 1 to 2^32": all(0 < size < 2**32 for size in sizes),
        "strides that are multiples of 16 bytes": all(s % 16 == 0 and s < 2**40 for s in strides),
        "a box of 1 to 256 elements on each side": all(0 < size <= 256 for size in box),
        "element strides from 1 to 8": all(0 < step <= 8 for step in steps),
        "a box whose rows are multiples of 16 bytes": bool(interleave) or row % 16 == 0,
        "a box whose rows fit its swizzle": bool(interleave) or not swizzle or row <= 16 << swizzle,
    }
    for rule, holds in rules.items():
        if not holds:
            raise CudaError(Status.InvalidValue, f"a tensor map needs {rule}")
    encoded = abi.TensorMap(
        address=address,
        strides=tuple(strides),
        dimensions=tuple(sizes),
        box=tuple(box),
        steps=tuple(steps),
        last_axis=len(sizes) - 1,
        type=kind,
        interleave=interleave,
        swizzle=swizzle,
        fills_nan=fills_nan,
    )
    return bytes(encoded).ljust(ctypes.sizeof(CUtensorMap), b"\0")


class TensorMapApi:
    def cuTensorMapEncodeTiled(
        self,
        result: int,
        kind: Int,
        rank: Int,
        address: int,
        sizes: int,
        strides: int,
        box: int,
        steps: int,
        interleave: Int,
        swizzle: Int,
        _: Int,
        fills_nan: Int,
    ) -> None:
        rank = min(rank, 6)
        shape = items_at(sizes, rank), items_at(strides, max(rank - 1, 0))
        tile = items_at(box, rank, ctypes.c_uint32), items_at(steps, rank, ctypes.c_uint32)
        encoded = tensor_map(kind, address, *shape, *tile, interleave, swizzle, fills_nan)
        ctypes.memmove(result, encoded, len(encoded))
