"""The structs and enums of core/launch.h and core/warp.h, for ctypes.

tests/emulator/test_abi.py checks them against the C++.
"""

from ctypes import (
    POINTER,
    Structure,
    c_bool,
    c_char,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)
from enum import IntEnum
from typing import Any

Dim3 = c_uint32 * 3


def fields(*groups: tuple[str, Any]) -> list[tuple[str, Any]]:
    """A structure's fields, from groups of names that have one type."""
    return [(name, kind) for names, kind in groups for name in names.split()]


class Op(Structure):
    _fields_ = fields(
        ("run then operands", c_void_p),
        ("guard target", c_uint32),
        ("control", c_uint8),
        ("negated", c_bool),
        ("work", c_uint16),
    )


class Counts(Structure):
    _fields_ = fields(
        ("instructions threads divergent_branches", c_uint64),
        ("global_requests global_bytes sectors needed_sectors", c_uint64),
        ("shared_requests shared_bytes bank_conflicts local_bytes atomic_conflicts", c_uint64),
    )


class Region(Structure):
    _fields_ = fields(("start size", c_uint64))


class Stores(Structure):
    _fields_ = fields(("count capacity", c_uint64), ("regions", POINTER(Region)))


class Launch(Structure):
    _fields_ = fields(
        ("ops literals regions shared_variables parameters constants counts", c_void_p),
        ("stores cluster_ranges", c_void_p),
        ("cluster_count work_limit cluster_limit warp_instruction_limit grid_barrier", c_uint64),
        ("op_count literal_bytes register_bytes local_bytes", c_uint32),
        ("parameter_bytes constant_bytes region_count shared_count granule", c_uint32),
        ("is_async finds_races communicates", c_uint32),
        ("grid block cluster", Dim3),
        ("multiprocessors resident_clusters host_threads fill sample", c_uint32),
    )


class TensorMap(Structure):
    _fields_ = fields(
        ("address", c_uint64),
        ("strides", c_uint64 * 4),
        ("dimensions box", c_uint32 * 5),
        ("steps", c_uint8 * 5),
        ("last_axis type interleave swizzle fills_nan", c_uint8),
    )


class BarrierFlags(IntEnum):
    WAITS = 1
    ALIGNED = 2
    REDUCES = 4
    OF_WARPGROUP = 8


class Cause(IntEnum):
    OUT_OF_BOUNDS = 1
    MISALIGNED = 2
    BLOCK_EXITED = 3
    RACE = 4
    DIFFERENT_BARRIERS = 5
    BYPASSED = 6
    PARTIAL_WARP = 7
    NOT_A_MEMBER = 8
    BLOCKED = 9
    SPINNING = 10
    BAD_MBARRIER = 11
    TRAP = 12
    UNSUPPORTED = 13
    TOO_LARGE = 14
    STALLED = 15
    NO_MEMORY = 16
    UNWRITTEN_SHARED = 17
    UNDEFINED_SHUFFLE = 18


SPACES = ("generic", "global", "shared", "local", "constant", "parameter")
NO_THREAD = 2**32 - 1
WRITES = 1  # the bit that is set in the kind of every access that writes
ATOMIC = 7  # the kind of an atomic access


class Actor(Structure):
    _fields_ = fields(("op thread kind is_known is_async", c_uint32))


class Fault(Structure):
    _fields_ = fields(
        ("cause space size", c_uint32),
        ("block", Dim3),
        ("actor other", Actor),
        ("address", c_uint64),
        ("text", c_char * 256),
    )

    @property
    def is_suspect(self) -> bool:
        """Whether the fault is a use of an undefined value: harmless unless a result needs it."""
        return self.cause in (Cause.UNWRITTEN_SHARED, Cause.UNDEFINED_SHUFFLE)


class Outcome(Structure):
    _fields_ = fields(
        ("clusters_run work", c_uint64),
        ("is_over_limit fault_count", c_uint32),
        ("faults", Fault * 8),
    )

    @property
    def found(self) -> list[Fault]:
        return list(self.faults[: self.fault_count])
