#!POPCORN leaderboard prefixsum_v2
#!POPCORN gpu H100
# expect: race
# needs: triton
# flags: --device cpu
# official: not-run
"""Every warp reads the carry that one thread has just stored, with no barrier."""

import triton
import triton.language as tl


@triton.jit
def scan(x, out, n, BLOCK: tl.constexpr):
    for begin in range(0, n, BLOCK):
        at = begin + tl.arange(0, BLOCK)
        carry = tl.load(out + begin - 1, begin > 0, 0)
        tl.store(out + at, tl.cumsum(tl.load(x + at, at < n, 0)) + carry, at < n)


def custom_kernel(data):
    x, out = data
    scan[(1,)](x, out, len(x), 256)
    return out
