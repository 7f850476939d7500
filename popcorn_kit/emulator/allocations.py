"""The emulated GPU's global memory: which addresses a kernel may use."""

import mmap
from array import array
from ctypes import addressof, c_char
from typing import NamedTuple

DEVICE_BIT = 1 << 48  # as in core/warp.h
ALIGNMENT = 512  # that of torch's CUDA allocator


class Region(NamedTuple):
    start: int
    size: int
    name: str = "an allocation"

    @property
    def end(self) -> int:
        return self.start + self.size


def on_host(address: int) -> int:
    return address & ~DEVICE_BIT


class Allocations:
    def __init__(self) -> None:
        self._regions: dict[int, Region] = {}
        self._owned: dict[int, mmap.mmap] = {}

    def add(self, key: int, region: Region) -> None:
        """Register memory that someone else owns, or change what `key` stands for."""
        self._regions[key] = region

    def allocate(self, size: int, name: str = "an allocation", is_managed: bool = False) -> int:
        """Zeroed memory that is followed by unused bytes. Host code can use it if it is managed."""
        memory = mmap.mmap(-1, size + ALIGNMENT)
        start = addressof(c_char.from_buffer(memory)) | (0 if is_managed else DEVICE_BIT)
        self._owned[start], self._regions[start] = memory, Region(start, size, name)
        return start

    def remove(self, key: int) -> bool:
        self._owned.pop(key, None)
        return self._regions.pop(key, None) is not None

    def nearest(self, address: int) -> Region | None:
        def distance(region: Region) -> int:
            return max(region.start - address, address + 1 - region.end)

        return min(self._regions.copy().values(), key=distance, default=None)

    def table(self) -> "array[int]":
        """The starts and sizes in order, as the core takes them. The first entry holds nothing."""
        regions = sorted(self._regions.copy().values())  # garbage collection may remove some
        return array("Q", [0, 0, *(number for region in regions for number in region[:2])])
