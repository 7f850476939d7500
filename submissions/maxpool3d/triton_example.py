#!POPCORN leaderboard maxpool3d
#!POPCORN gpu H100
# maxpool3d has no leaderboard; the header only tells the kit which problem this is.

"""Max pooling in Triton. A program stays in one plane of the output, so depth is a scalar."""

import torch
import triton
import triton.language as tl

from task import input_t, output_t

BLOCK = 1024


# The sizes are not specialised on, or Triton would compile again for most new shapes.
@triton.jit(do_not_specialize=["depth", "height", "width", "out_d", "out_h", "out_w"])
def pool(
    x: tl.tensor, out: tl.tensor, indices: tl.tensor,
    depth: int, height: int, width: int, out_d: int, out_h: int, out_w: int,
    stride: int, padding: int, dilation: int,
    KERNEL: tl.constexpr, WITH_INDICES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    plane = tl.program_id(0).to(tl.int64)
    at = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    wanted = at < out_h * out_w
    top, left = at // out_w * stride - padding, at % out_w * stride - padding
    x += plane // out_d * depth * height * width
    best = tl.full([BLOCK], float("-inf"), tl.float32)
    best_at = tl.full([BLOCK], -1, tl.int64)
    for step in range(KERNEL):
        d = plane % out_d * stride - padding + step * dilation
        if (d >= 0) & (d < depth):
            for tap in tl.static_range(KERNEL * KERNEL):
                h, w = top + tap // KERNEL * dilation, left + tap % KERNEL * dilation
                inside = wanted & (h >= 0) & (h < height) & (w >= 0) & (w < width)
                offset = d * height * width + (h * width + w)
                value = tl.load(x + offset, inside, float("-inf"))
                if WITH_INDICES:  # as in PyTorch: the first of equal values wins, but the last NaN
                    wins = inside & ((value > best) | (value != value) | (best_at < 0))
                    best_at = tl.where(wins, offset, best_at)
                best = tl.where((value > best) | (value != value), value, best)
    tl.store(out + plane * out_h * out_w + at, best, wanted)
    if WITH_INDICES:
        tl.store(indices + plane * out_h * out_w + at, best_at, wanted)


def custom_kernel(data: input_t) -> output_t:
    # `out` already has the pooled shape, so ceil_mode needs no code.
    x, kernel_size, stride, padding, dilation, _, return_indices, out = data
    indices = torch.empty_like(out, dtype=torch.int64) if return_indices else None
    area = out.shape[3] * out.shape[4]
    pool[(out.numel() // area, triton.cdiv(area, BLOCK))](
        x, out, indices, *x.shape[2:], *out.shape[2:], stride, padding, dilation,
        kernel_size, return_indices, BLOCK,
    )  # fmt: skip
    return out if indices is None else (out, indices)
