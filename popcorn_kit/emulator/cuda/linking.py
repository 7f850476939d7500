"""Standing in for the GPU's libraries when an extension is linked.

Every function that the objects need from CUDA, from its libraries or from torch's CUDA part gets
a stub, which passes its arguments on as plain words. So one that the emulator lacks stops only a
run that calls it.
"""

import re
from collections.abc import Iterable
from pathlib import Path

ARGUMENT_WORDS = 12  # as many as cuTensorMapEncodeTiled takes
_FOR_GPU = re.compile(
    r"(?:__cuda|cuda|cu|cublas|cudnn|cusolver|cusparse|cufft|curand|nvrtc|nvtx|nccl)[A-Z]\w*|"
    r"_ZN?K?(?:2at|3c10)4cuda\w*"
)
_NEEDS_PROPERTIES = re.compile(
    r"cudaGetDeviceProperties\w*|_ZN2at4cuda\d+get\w*DeviceProperties\w*"
)
_GPU_LIBRARY = re.compile(
    r"-l(?:cuda|cudart|cudadevrt|cublas(?:Lt)?|cusolver|cusparse(?:Lt)?|cufft|curand|cudnn\w*|"
    r"culibos|cupti|cutensor|nvrtc|nvJitLink|nvToolsExt|nvidia-ml|nccl|c10_cuda|torch_cuda)"
    r"(?:_static)?"
)
_NAMES = [f"w{n}" for n in range(ARGUMENT_WORDS)]
_PRELUDE = f"""extern "C" void emu_call(const char*, unsigned long*);
struct Words {{ unsigned long low, high; }};
#define STUB(name) extern "C" __attribute__((visibility("hidden"))) \\
  Words name({", ".join(f"unsigned long {name}" for name in _NAMES)}) {{ \\
    unsigned long words[] = {{{", ".join(_NAMES)}}}; \\
    emu_call(#name, words); \\
    return {{words[0], words[1]}}; \\
  }}
"""


def stub_sources(symbol_table: str) -> dict[str, str]:
    """C++ files by name, for the objects whose symbols `nm --portability` has listed."""
    kinds = re.findall(r"(?m)^(\S+) (\w)\b", symbol_table)
    defined = {name for name, kind in kinds if kind != "U"}
    needed = sorted({name for name, _ in kinds if _FOR_GPU.fullmatch(name)} - defined)
    stubbed = [name for name in needed if not _NEEDS_PROPERTIES.fullmatch(name)]
    sources = {"stubs.cpp": _PRELUDE + "".join(f"STUB({name})\n" for name in stubbed)}
    if stubbed != needed:
        sources["properties.cpp"] = (
            _PRELUDE + Path(__file__).with_name("properties.cpp").read_text()
        )
    return sources


def without_gpu_libraries(flags: Iterable[str]) -> list[str]:
    return [flag for flag in flags if not _GPU_LIBRARY.fullmatch(flag)]
