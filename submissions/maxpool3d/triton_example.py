#!POPCORN leaderboard maxpool3d
#!POPCORN gpu H100
# maxpool3d has no leaderboard; the header only tells the kit which problem this is.

"""Max pooling in Triton, one axis at a time: 3 + 3 + 3 taps in place of 27.

Going from width to depth keeps PyTorch's choice of index among equal values and among NaNs.
"""

from math import prod

import torch
import triton
import triton.language as tl

from task import input_t, output_t

BLOCK = 1024


# The sizes are not specialised on, or Triton would compile again for most new shapes.
@triton.jit(do_not_specialize=["total", "length", "pooled", "inner", "volume"])
def pool_axis(
    x: tl.tensor, x_indices: tl.tensor, out: tl.tensor, out_indices: tl.tensor,
    total: int, length: int, pooled: int, inner: int, volume: int,
    stride: int, padding: int, dilation: int,
    KERNEL: tl.constexpr, INDEX: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """From (outer, length, inner) to (outer, pooled, inner)."""
    at = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    base = at // inner // pooled * length * inner + at % inner
    start = at // inner % pooled * stride - padding
    best = tl.full([BLOCK], float("-inf"), tl.float32)
    best_at = tl.full([BLOCK], -1, INDEX)
    for tap in tl.static_range(KERNEL):
        position = start + tap * dilation
        inside = (at < total) & (position >= 0) & (position < length)
        value = tl.load(x + base + position * inner, inside, float("-inf"))
        wins = inside & ((value > best) | (value != value) | (best_at < 0))
        best = tl.where(wins, value, best)
        best_at = tl.where(wins, base + position * inner, best_at)
    tl.store(out + at, best, at < total)
    if x_indices is not None:
        tl.store(out_indices + at, tl.load(x_indices + best_at, at < total), at < total)
    elif out_indices is not None:
        tl.store(out_indices + at, best_at % volume, at < total)


def custom_kernel(data: input_t) -> output_t:
    # `out` already has the pooled shape, so ceil_mode needs no code.
    x, kernel_size, stride, padding, dilation, _, return_indices, out = data
    volume, indices = prod(x.shape[2:]), None
    for axis in (4, 3, 2):
        y = out if axis == 2 else x.new_empty(x.shape[:axis] + out.shape[axis:])
        y_indices = torch.empty_like(y, dtype=torch.int64) if return_indices else None
        sizes = y.numel(), x.shape[axis], y.shape[axis], y.stride(axis), volume
        # Dividing in 64 bits costs several times as much.
        index = tl.int32 if max(x.numel(), y.numel()) < 2**30 else tl.int64
        pool_axis[(triton.cdiv(y.numel(), BLOCK),)](
            x, indices, y, y_indices, *sizes, stride, padding, dilation, kernel_size, index, BLOCK
        )
        x, indices = y, y_indices
    return out if indices is None else (out, indices)
