#!POPCORN leaderboard maxpool3d
#!POPCORN gpu H100
# maxpool3d has no leaderboard; the header only tells the kit which problem this is.

import ctypes
from pathlib import Path

import torch
from torch.utils.cpp_extension import load_inline

from task import input_t, output_t

# The .cu file of the same name. A packed copy has its text inlined here.
SOURCE = Path(__file__).with_suffix(".cu").read_text()

# Without torch's C++ headers the build takes seconds, not a minute. So the code gets raw
# pointers through ctypes, and not tensors. No -arch flag: torch builds for the GPU it finds.
library = ctypes.CDLL(
    load_inline(
        name="maxpool3d",
        cpp_sources="",
        cuda_sources=SOURCE,
        extra_cuda_cflags=["-O3"],
        no_implicit_headers=True,
        is_python_module=False,
    )
)
library.launch.restype = ctypes.c_char_p
library.launch.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_size_t] + [ctypes.c_int] * 10


def custom_kernel(data: input_t) -> output_t:
    # `out` already has the pooled shape, so ceil_mode needs no code.
    x, kernel_size, stride, padding, dilation, _, return_indices, out = data
    indices = torch.empty_like(out, dtype=torch.int64) if return_indices else None
    pointers = x.data_ptr(), out.data_ptr(), None if indices is None else indices.data_ptr()
    sizes = out.numel(), *x.shape[2:], *out.shape[2:]
    if error := library.launch(*pointers, *sizes, kernel_size, stride, padding, dilation):
        raise RuntimeError(f"CUDA error: {error.decode()}")
    return out if indices is None else (out, indices)
