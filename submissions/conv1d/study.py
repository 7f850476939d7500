#!POPCORN leaderboard conv1d
#!POPCORN gpu H100
# conv1d has no leaderboard; the header only tells the kit which problem this is.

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
        name="conv1d",
        cpp_sources="",
        cuda_sources=SOURCE,
        extra_cuda_cflags=["-O3"],
        no_implicit_headers=True,
        is_python_module=False,
    )
)
library.launch.restype = ctypes.c_char_p
library.launch.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_long] * 2


def custom_kernel(data: input_t) -> output_t:
    signal, taps, out = data  # fp32 (n,) and (k,), and an uninitialised fp32 (n,)
    pointers = signal.data_ptr(), taps.data_ptr(), out.data_ptr()
    if error := library.launch(*pointers, len(signal), len(taps)):
        raise RuntimeError(f"CUDA error: {error.decode()}")
    return out
