#!POPCORN leaderboard grayscale_v2
#!POPCORN gpu H100

"""Grayscale in Triton, as a weighted sum over a (pixels, 4) tile whose last column is masked."""

import triton
import triton.language as tl

from task import input_t, output_t

BLOCK = 1024


@triton.jit
def to_gray(x: tl.tensor, out: tl.tensor, pixels: int, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    channel = tl.arange(0, 4)[None, :]  # a block's sides must be powers of two
    weights = tl.where(channel == 0, 0.2989, tl.where(channel == 1, 0.5870, 0.1140))
    tile = tl.load(x + 3 * at[:, None] + channel, (at[:, None] < pixels) & (channel < 3), 0.0)
    tl.store(out + at, tl.sum(tile * weights, 1), at < pixels)


def custom_kernel(data: input_t) -> output_t:
    x, out = data
    to_gray[(triton.cdiv(out.numel(), BLOCK),)](x, out, out.numel(), BLOCK, num_warps=8)
    return out
