"""Triton's own code for tensor cores and tensor copies, against torch. Run it as a program.

The compiler's output is known to be right on the hardware, so it checks the emulator's layouts.
Its shared memory is searched for races here too, which must find none.
"""

import sys
from contextlib import nullcontext
from dataclasses import replace

import torch

from popcorn_kit.emulator.models import MODELS
from popcorn_kit.worker.emulation import GPU, setup, triton_driver
from popcorn_kit.worker.emulation.calls import CALLS

setup.install(lambda notice: print(notice, file=sys.stderr), nullcontext)

import triton  # noqa: E402
import triton.language as tl  # noqa: E402
from triton.tools.tensor_descriptor import TensorDescriptor  # noqa: E402


@triton.jit
def product(
    a, b, c, k, a_row, a_col, b_row, b_col, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr
):
    rows, columns, inner = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, K)
    total = tl.zeros((M, N), c.dtype.element_ty)
    for start in range(0, k, K):
        left = tl.load(a + rows * a_row + (start + inner[None, :]) * a_col)
        right = tl.load(b + (start + inner[:, None]) * b_row + columns * b_col)
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(c + rows * N + columns, total)


@triton.jit
def described_product(a, b, c, k, ON_DEVICE: tl.constexpr):
    if ON_DEVICE:
        a = tl.make_tensor_descriptor(a, [100, k], [k, 1], [64, 32])
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, k, 32):
        total = tl.dot(a.load([tl.program_id(0) * 64, start]), b.load([start, 0]), total)
    c.store([tl.program_id(0) * 64, 0], total)


@triton.jit
def attention(q, k, v, out):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    powers = tl.exp(tl.dot(tl.load(q + at), tl.trans(tl.load(k + at))) / 64)
    weights = powers / tl.sum(powers, 1)[:, None]
    tl.store(out + at, tl.dot(weights.to(tl.float16), tl.load(v + at)))


def small(*shape, dtype=torch.float16):
    return torch.randint(-3, 4, shape, device="cuda").to(dtype)


def multiply(dtype, k_block=64, transposes="", **options):
    a = small(192, 64, dtype=dtype).T if "a" in transposes else small(64, 192, dtype=dtype)
    b = small(32, 192, dtype=dtype).T if "b" in transposes else small(192, 32, dtype=dtype)
    c = torch.empty(
        64, 32, device="cuda", dtype=torch.int32 if dtype == torch.int8 else torch.float32
    )
    kernel = product[(1,)](a, b, c, 192, *a.stride(), *b.stride(), 64, 32, k_block, **options)
    return kernel, c.float(), a.float() @ b.float()


def multiply_described(on_device):
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    a, b, c = small(100, 136), small(136, 64), torch.empty(100, 64, device="cuda")
    left, right, out = map(TensorDescriptor.from_tensor, (a, b, c), ([64, 32], [32, 64], [64, 64]))
    kernel = described_product[(2,)](a if on_device else left, right, out, 136, on_device)
    return kernel, c, a.float() @ b.float()


def attend():
    q, k, v, out = small(64, 64), small(64, 64), small(64, 64), torch.empty(64, 64, device="cuda")
    kernel = attention[(1,)](q, k, v, out)
    return kernel, out, (q.float() @ k.float().T / 64).softmax(1) @ v.float()


CASES = {
    "A100": [
        ("mma.sync", lambda: multiply(torch.bfloat16)),
        ("mma.sync", lambda: multiply(torch.int8, transposes="b")),
        ("mma.sync", lambda: multiply(torch.float32)),
    ],
    "H100": [
        ("wgmma", lambda: multiply(torch.float16)),
        ("wgmma", lambda: multiply(torch.bfloat16, 16, "ab")),
        ("wgmma", lambda: multiply(torch.float8_e4m3fn, 64, "b", num_warps=8)),
        ("wgmma", lambda: multiply(torch.float32, 32, "b")),
        ("wgmma", attend),
        ("cp.async.bulk.tensor", lambda: multiply_described(False)),
        ("tensormap.replace", lambda: multiply_described(True)),
    ],
}
GPU.model = MODELS[sys.argv[1]]
build_info = triton_driver.BuildInfo
triton_driver.BuildInfo = lambda *args, **kwargs: replace(
    build_info(*args, **kwargs), is_triton=False
)
for instruction, case in CASES[sys.argv[1]]:
    with CALLS.one_call():
        kernel, got, want = case()
    assert instruction in kernel.asm["ptx"], instruction
    torch.testing.assert_close(got, want, atol=2e-3, rtol=0)
print("right:", len(CASES[sys.argv[1]]))
