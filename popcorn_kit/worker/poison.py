"""Poison and guard bands, which make a kernel's use of the wrong memory visible."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from popcorn_kit.model.protocol import Symptom
from popcorn_kit.worker import device
from popcorn_kit.worker.emulation import GPU
from popcorn_kit.worker.emulation.tensors import confine, host_address
from popcorn_kit.worker.pytrees import (
    Data,
    clone,
    in_memory_order,
    is_plain_tensor,
    leaves,
    with_leaves,
)

# Poison is one repeated byte. It takes two kinds: max() ignores NaN, and 0 * HUGE hides HUGE.
HUGE = 0x7E  # 8.4e37 as a float, and far beyond any count or index
NAN = 0xFF  # NaN as a float, and -1 as an integer
# A multiple of 512 bytes, the alignment that the server's tensors get from torch.
GUARD_BYTES = 1 << 16
_SPARE_BYTES = 32 << 20  # of a free block, that are poisoned beyond twice what a call has needed
_SMALL_BYTES = 1 << 20  # below this, calling an operator costs more than its work
# Without a GPU an operator costs 100 µs, so the guards are filled and compared by libc.
_memcmp = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memcmp", ctypes.CDLL(None))
)


@dataclass(frozen=True)
class Poison:
    """The bytes to fill memory with before a call."""

    guards: int
    memory: int  # the output buffer, and whatever the submission allocates
    undefined: int | None = None  # in the emulator, shared memory and shuffles; None: as `memory`


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype == torch.uint8 and tensor.stride() == (1,):
        return tensor
    flat = tensor.detach().contiguous().view(-1)
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8)  # a lone element may have any stride


def same_bytes(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether two tensors hold the same bytes, so that a NaN equals itself."""
    if not device.ON_GPU and all(addresses := [host_address(first), host_address(second)]):
        return first.nbytes == second.nbytes and not _memcmp(*addresses, first.nbytes)
    pair = as_bytes(first), as_bytes(second)
    if all(
        each.nbytes > _SMALL_BYTES and each.nbytes % 8 == each.storage_offset() % 8 == 0
        for each in pair
    ):
        # torch compares one element at a time, however small.
        return torch.equal(*(each.view(torch.int64) for each in pair))
    return torch.equal(*pair)


def _fill(tensor: torch.Tensor, byte: int) -> None:
    if not device.ON_GPU and (address := host_address(tensor)):
        ctypes.memset(address, byte, tensor.nbytes)
    else:
        tensor.fill_(byte)


def consists_of(tensor: torch.Tensor, byte: int) -> torch.Tensor:
    """A mask of the elements of a flat tensor whose every byte is `byte`."""
    return (as_bytes(tensor).view(-1, tensor.element_size()) == byte).all(1)


class GuardedMemory:
    """Memory for an input's tensors, between guard bands. `buffers` indexes the output leaves."""

    def __init__(
        self,
        like: Data,
        buffers: set[int],
        names: dict[int, str],
        clears_buffers: bool = False,
        keeps_strides: bool = False,
    ) -> None:
        items = leaves(like)
        self._blocks = {
            index: torch.empty(item.nbytes + 2 * GUARD_BYTES, dtype=torch.uint8, device=item.device)
            for index, item in enumerate(items)
            if _can_be_guarded(item)
        }
        self._parts = {index: _parts(block) for index, block in self._blocks.items()}
        self._bands = [band for parts in self._parts.values() for band in parts[::2]]
        self._intact = torch.empty(GUARD_BYTES, dtype=torch.uint8, device=device.DEVICE)
        self._buffers, self._names, self._clears_buffers = buffers, names, clears_buffers
        self._clone = partial(clone, keeps_strides=keeps_strides)
        self._most_bytes: int | None = None  # that a call may allocate, going by earlier ones
        self.has_outgrown_poison = False  # whether the latest call allocated more than that
        # Every call gets the same tensor objects, which exposes a cache keyed on their identity.
        self._tensors = {index: items[index].new_empty(0) for index in self._blocks}
        for index, block in () if device.ON_GPU else self._blocks.items():
            confine(block, self._parts[index][1], self._name(index))

    def load(self, data: Data, poison: Poison) -> Data:
        """Return `data` copied into this memory, with the guards and output buffers poisoned."""
        items = [
            self._guarded(index, item, poison) if index in self._blocks else self._clone(item)
            for index, item in enumerate(leaves(data))
        ]
        return with_leaves(data, items)

    @contextmanager
    def poisoning(self, poison: Poison) -> Iterator[None]:
        """Poison what a call allocates. Filling all that a large case has left cached is slow."""
        before = device.bytes_ever_allocated()
        with poisoned_allocations(poison, self._most_bytes):
            yield
        needed = device.bytes_ever_allocated() - before
        self.has_outgrown_poison = needed > (self._most_bytes or needed)
        self._most_bytes = max(self._most_bytes or 0, 2 * needed + _SPARE_BYTES)

    def overruns(self, poison: Poison) -> Iterator[Symptom]:
        """A symptom for each guard band that was written to."""
        # On a GPU each comparison waits for the device, so first compare all the bands at once.
        if device.ON_GPU and self._bands and torch.cat(self._bands).eq(poison.guards).all():
            return
        _fill(intact := self._intact, poison.guards)
        for index, (before, _, after) in self._parts.items():
            for side, band in (("before the start", before), ("past the end", after)):
                if not same_bytes(band, intact):
                    outwards = band.flip(0) if band is before else band
                    reach = int((outwards != intact).nonzero()[-1]) + 1
                    message = (
                        f"The kernel writes up to {reach} bytes {side} of {self._name(index)}. "
                        "Check the bounds of its stores."
                    )
                    yield Symptom("write-overrun", message)

    def changes(self, data: Data) -> dict[int, Symptom]:
        """A symptom for each input tensor that differs from `data`, by its leaf index."""
        found, items = {}, leaves(data)
        for index in sorted(self._blocks.keys() - self._buffers):
            current, original = self._parts[index][1], in_memory_order(items[index])
            if not same_bytes(current, original):
                changed = (current != as_bytes(original)).view(-1, original.element_size()).any(1)
                message = (
                    f"The call changed {int(changed.count_nonzero()):,} elements of "
                    f"{self._name(index)}. Treat inputs as read-only."
                )
                found[index] = Symptom("input-changed", message)
        return found

    def _name(self, index: int) -> str:
        return self._names.get(index, f"input {index}")

    def _guarded(self, index: int, item: torch.Tensor, poison: Poison) -> torch.Tensor:
        block = self._blocks[index]
        before, inside, after = self._parts[index]
        _fill(before, poison.guards)
        _fill(after, poison.guards)
        if index in self._buffers:
            _fill(inside, 0 if self._clears_buffers else poison.memory)
        else:
            inside.copy_(as_bytes(in_memory_order(item)))
        # A slice of the storage looks like a tensor of its own: no base and no offset.
        storage = block.untyped_storage()[GUARD_BYTES : len(block) - GUARD_BYTES]
        tensor: torch.Tensor = self._tensors[index]
        tensor.data = item.new_empty(0).set_(storage, 0, item.shape, item.stride())
        return tensor


def _can_be_guarded(item: object) -> bool:
    if not is_plain_tensor(item):
        return False
    has_no_gaps = in_memory_order(item).is_contiguous()
    return item.device == device.DEVICE and has_no_gaps and not item.requires_grad


def _parts(block: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    return block[:GUARD_BYTES], block[GUARD_BYTES:-GUARD_BYTES], block[-GUARD_BYTES:]


@contextmanager
def poisoned_allocations(poison: Poison, most_bytes: int | None = None) -> Iterator[None]:
    """Poison the uninitialised memory that the block gets, which is at most `most_bytes`."""
    if device.ON_GPU:
        _poison_free_blocks(poison.memory, most_bytes)
    GPU.fill = poison.memory
    GPU.undefined = poison.memory if poison.undefined is None else poison.undefined
    GPU.reverses_blocks = poison.memory == NAN
    try:
        yield
    finally:
        GPU.fill, GPU.undefined, GPU.reverses_blocks = None, 0, False


def _poison_free_blocks(byte: int, most_bytes: int | None) -> None:
    """Fill the CUDA allocator's free blocks, which also covers what C++ extensions allocate.

    It hands out a block from its start, so no more than `most_bytes` of any can be used.
    """
    for segment in torch.cuda.memory_snapshot():
        if any(segment["segment_pool_id"]):  # a CUDA graph still uses its pool's free blocks
            continue
        for block in segment["blocks"]:
            if block["state"] == "inactive":
                size = min(block["size"], most_bytes or block["size"])
                _bytes_at(block["address"], size).fill_(byte)


@lru_cache(maxsize=1024)
def _bytes_at(address: int, size: int) -> torch.Tensor:
    """A view that owns no memory. It is kept, since making one is slow."""
    memory = {"shape": (size,), "typestr": "|u1", "version": 2, "data": (address, False)}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=memory), device=device.DEVICE)


class PoisonEmpty(TorchFunctionMode):
    """Fills uninitialised tensors as they are made."""

    def __init__(self, byte: int) -> None:
        super().__init__()
        self._byte = byte

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        is_empty = not torch.compiler.is_compiling() and "empty" in getattr(func, "__name__", "")
        if is_empty and is_plain_tensor(result) and not result.is_meta:
            result.untyped_storage().fill_(self._byte)  # type: ignore[attr-defined]
        return result
