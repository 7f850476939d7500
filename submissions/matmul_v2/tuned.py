#!POPCORN leaderboard matmul_v2
#!POPCORN gpu H100

import ctypes
from pathlib import Path

import torch
from torch.utils.cpp_extension import load_inline

from task import input_t, output_t

# The .cu file of the same name. A packed copy has its text inlined here.
SOURCE = Path(__file__).with_suffix(".cu").read_text()

# wgmma needs the target sm_90a. Elsewhere torch builds for the GPU that it finds.
IS_HOPPER = torch.cuda.get_device_capability() == (9, 0)
FLAGS = ["-DHOPPER", "-gencode=arch=compute_90a,code=sm_90a"] if IS_HOPPER else []

# Without torch's C++ headers the build takes seconds, not a minute. So the code gets raw
# pointers through ctypes, and not tensors.
library = ctypes.CDLL(
    load_inline(
        name="matmul_v2",
        cpp_sources="",
        cuda_sources=SOURCE,
        extra_cuda_cflags=["-O3", *FLAGS],
        no_implicit_headers=True,
        is_python_module=False,
    )
)
library.launch.restype = ctypes.c_char_p
library.launch.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int] * 3


def custom_kernel(data: input_t) -> output_t:
    a, b, out = data  # fp16 (m, k) and (k, n), and an uninitialised fp16 (m, n)
    if error := library.launch(a.data_ptr(), b.data_ptr(), out.data_ptr(), *out.shape, len(b)):
        raise RuntimeError(f"CUDA error: {error.decode()}")
    return out
