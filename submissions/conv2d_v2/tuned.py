#!POPCORN leaderboard conv2d_v2
#!POPCORN gpu H100

import ctypes
from pathlib import Path

from torch.utils.cpp_extension import load_inline

from task import input_t, output_t

# The .cu file of the same name. A packed copy has its text inlined here.
SOURCE = Path(__file__).with_suffix(".cu").read_text()

# Without torch's C++ headers the build takes seconds, not a minute. So the code gets raw
# pointers through ctypes, and not tensors. No -arch flag: torch builds for the GPU it finds.
library = ctypes.CDLL(
    load_inline(
        name="conv2d_v2",
        cpp_sources="",
        cuda_sources=SOURCE,
        extra_cuda_cflags=["-O3"],
        no_implicit_headers=True,
        is_python_module=False,
    )
)
library.launch.restype = ctypes.c_char_p
library.launch.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int] * 4


def custom_kernel(data: input_t) -> output_t:
    x, filters, out = data  # fp32, in PyTorch's layouts; out is uninitialised
    sizes = *x.shape[:3], filters.shape[-1]
    if error := library.launch(x.data_ptr(), filters.data_ptr(), out.data_ptr(), *sizes):
        raise RuntimeError(f"CUDA error: {error.decode()}")
    return out
