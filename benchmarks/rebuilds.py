"""What an edit costs in a file of many Triton kernels: `pk check --no-bench` of one small case.

python -m benchmarks.rebuilds [--kernels 100]
"""

import argparse
import os
import time
from pathlib import Path

from benchmarks.commands import pk, workspace

HEAD = """#!POPCORN leaderboard histogram_v2
#!POPCORN gpu H100
import torch, triton, triton.language as tl

BLOCK = 1024

@triton.jit
def add(out, values, mask):
    tl.atomic_add(out + values, 1, mask, sem="relaxed")
"""
KERNEL = """
@triton.jit
def count_{number}(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, at < n, 0).to(tl.int32)
    add(out, values, (at < n) & (values % {kernels} == {number}))
"""
TAIL = """
def custom_kernel(data):
    x, out = data
    out.zero_()
    for kernel in [{names}]:
        kernel[(triton.cdiv(len(x), BLOCK),)](x, out, len(x), BLOCK)
    return out
"""
# Each applies to the text that the one before has left.
EDITS = {
    "None: the first check": ("", ""),
    "None": ("", ""),
    "A new line in the first kernel": (
        "    values = ",
        "    at += 0\n    values = ",
    ),
    "In a function that all of them call": ("out + values", "values + out"),
    "The block size of all": ("BLOCK = 1024", "BLOCK = 512"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", type=int, default=100)
    kernels = parser.parse_args().kernels
    text = HEAD + "".join(KERNEL.format(number=n, kernels=kernels) for n in range(kernels))
    text += TAIL.format(names=", ".join(f"count_{n}" for n in range(kernels)))
    print("| Edit | Seconds | Kernels compiled |\n|---|---|---|")
    with workspace():
        os.environ["TRITON_CACHE_DIR"] = str(cache := Path("triton").absolute())
        compiled = 0
        for name, (old, new) in EDITS.items():
            Path("k.py").write_text(text := text.replace(old, new, 1))
            started = time.monotonic()
            pk("check", "k.py", "--no-bench", "--case", "size=5120")
            seconds, before = time.monotonic() - started, compiled
            compiled = len(list(cache.glob("*/*.cubin")))
            print(f"| {name} | {seconds:.1f} | {compiled - before} |", flush=True)


if __name__ == "__main__":
    main()
