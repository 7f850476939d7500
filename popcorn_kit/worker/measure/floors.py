"""The floors, or lower bounds on a case's time: an empty launch, a read, and a copy."""

from collections.abc import Callable, Iterable
from functools import partial
from statistics import median
from typing import TypeVar

import torch
import triton
import triton.language as tl

from popcorn_kit.model.protocol import Subject
from popcorn_kit.worker.device import DEVICE, timed
from popcorn_kit.worker.poison import as_bytes
from popcorn_kit.worker.pytrees import Data, tensors

T = TypeVar("T")
_WORDS_PER_BLOCK = 2048


@triton.jit  # type: ignore[untyped-decorator]
def _nothing() -> None:
    pass


@triton.jit  # type: ignore[untyped-decorator]
def _read(
    source: tl.tensor, sink: tl.tensor, count: int, block: tl.constexpr, policy: tl.constexpr
) -> None:
    at = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    words = tl.load(source + at, at < count, 0, eviction_policy=policy)
    # The store almost never happens, but it keeps the compiler from dropping the loads.
    digest = tl.xor_sum(words, 0)
    tl.store(sink, digest, digest == 0x7FC12345)


def floor_call(subject: Subject, data: Data, bytes_moved: int) -> Callable[[], object]:
    """A function that runs the floor `subject` once: "empty", "copy" or "read"."""
    if subject == "empty":
        return lambda: _nothing[(1,)]()
    if subject == "copy":
        source, target = torch.randint(
            0, 256, (2, bytes_moved // 2), dtype=torch.uint8, device=DEVICE
        )
        return lambda: target.copy_(source)
    inputs = torch.cat([as_bytes(item) for item in tensors(data) if item.is_cuda])
    words = inputs[: len(inputs) // 4 * 4].view(torch.int32)
    sink, grid = words.new_empty(1), (triton.cdiv(len(words), _WORDS_PER_BLOCK),)
    # On an H100, evict-first loads are 3 % faster on 200 MB and 3 % slower on 4 GB.
    reads = (
        partial(_read[grid], words, sink, len(words), _WORDS_PER_BLOCK, policy, num_warps=8)
        for policy in ("", "evict_first")
    )
    return fastest(reads)


def fastest(calls: Iterable[Callable[[], T]]) -> Callable[[], T]:
    return min(calls, key=lambda call: median(timed(call, clears=3)[1] for _ in range(15)))
