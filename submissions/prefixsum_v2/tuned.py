#!POPCORN leaderboard prefixsum_v2
#!POPCORN gpu H100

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
        name="prefixsum_v2",
        cpp_sources="",
        cuda_sources=SOURCE,
        extra_cuda_cflags=["-O3"],
        no_implicit_headers=True,
        is_python_module=False,
    )
)
library.launch.restype = ctypes.c_char_p
library.launch.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_size_t]
library.mailboxes_for.argtypes = [ctypes.c_size_t]
library.mailboxes_for.restype = ctypes.c_size_t


def custom_kernel(data: input_t) -> output_t:
    x, out = data  # fp32 (size,); out is uninitialised
    mailboxes = x.new_empty(library.mailboxes_for(len(x)), dtype=torch.int32)
    if error := library.launch(x.data_ptr(), out.data_ptr(), mailboxes.data_ptr(), len(x)):
        raise RuntimeError(f"CUDA error: {error.decode()}")
    return out
