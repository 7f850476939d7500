"""In-place kernels in Triton and Gluon. test_triton_races.py runs this as a program."""

from contextlib import nullcontext, suppress

import torch

from popcorn_kit.worker.emulation import GPU, setup
from popcorn_kit.worker.emulation.calls import CALLS
from popcorn_kit.worker.emulation.metering import GpuStoppedError

setup.install(lambda notice: None, nullcontext)

import triton  # noqa: E402
import triton.language as tl  # noqa: E402
from triton.experimental import gluon  # noqa: E402
from triton.experimental.gluon import language as gl  # noqa: E402


@triton.jit
def increments(x):  # all threads load, and one stores
    tl.store(x, tl.load(x) + 1)


@triton.jit
def reverses(x):
    at = tl.arange(0, 128)
    tl.store(x + 127 - at, tl.load(x + at))


@gluon.jit
def doubles_in_gluon(x):
    at = x + gl.arange(0, 128, layout=gl.BlockedLayout([1], [32], [4], [0]))
    gl.store(at, gl.load(at) * 2)


for kernel in (increments, reverses, doubles_in_gluon):
    with suppress(GpuStoppedError), CALLS.one_call():
        kernel[(1,)](torch.arange(128, dtype=torch.float32, device="cuda"))
    outcome = GPU.call.stop.code if GPU.call.stop else "right"
    shared = "unchecked" if GPU.compiled[-1].build.is_triton else "checked"
    print(f"{kernel.__name__}: {outcome}, shared memory {shared}")
