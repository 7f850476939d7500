#!POPCORN leaderboard grayscale_v2
#!POPCORN gpu H100
# emulated: in part
# needs: triton
"""Lets Triton choose the block size."""

import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": block}) for block in (4096, 1024)], key=[])
@triton.jit
def gray(x, out, pixels, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(x + 3 * at, at < pixels) * 0.2989
    total += tl.load(x + 3 * at + 1, at < pixels) * 0.587
    tl.store(out + at, total + tl.load(x + 3 * at + 2, at < pixels) * 0.114, at < pixels)


def custom_kernel(data):
    x, out = data
    pixels = out.numel()
    gray[lambda meta: (triton.cdiv(pixels, meta["BLOCK"]),)](x, out, pixels)
    return out
