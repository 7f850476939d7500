#!POPCORN leaderboard vectorsum_v2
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
        name="vectorsum_v2",
        cpp_sources="",
        cuda_sources=SOURCE,
        extra_cuda_cflags=["-O3"],
        no_implicit_headers=True,
        is_python_module=False,
    )
)
library.launch.restype = ctypes.c_char_p
library.launch.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


def custom_kernel(data: input_t) -> output_t:
    x, out = data  # fp32 (size,), and an uninitialised fp32 (1,)
    if error := library.launch(x.data_ptr(), out.data_ptr(), len(x)):
        raise RuntimeError(f"CUDA error: {error.decode()}")
    return out[0]  # the result has no dimension
