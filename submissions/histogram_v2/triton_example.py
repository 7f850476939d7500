#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100

"""A persistent Triton histogram: few programs, so few atomics on the 256 global counters."""

import triton
import triton.language as tl

from task import input_t, output_t

BLOCK = 4096
PROGRAMS = 528


@triton.jit
def count_bytes(x: tl.tensor, out: tl.tensor, size: int, BLOCK: tl.constexpr) -> None:
    bins = tl.arange(0, 256)
    counts = tl.zeros([256], tl.int32)
    start = tl.program_id(0).to(tl.int64) * BLOCK
    while start < size:
        at = start + tl.arange(0, BLOCK)
        counts += tl.histogram(tl.load(x + at, at < size, 0).to(tl.int32), 256)
        # The lanes past the end were counted as zeros.
        counts -= tl.where(bins == 0, tl.maximum(start + BLOCK - size, 0).to(tl.int32), 0)
        start += tl.num_programs(0) * BLOCK
    tl.atomic_add(out + bins, counts.to(tl.int64), sem="relaxed")


def custom_kernel(data: input_t) -> output_t:
    x, out = data
    out.zero_()
    count_bytes[(min(PROGRAMS, triton.cdiv(len(x), BLOCK)),)](x, out, len(x), BLOCK, num_warps=8)
    return out
