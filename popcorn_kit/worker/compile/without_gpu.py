"""Building and loading a CUDA extension on a machine that has no GPU."""

import re
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

import torch

from popcorn_kit.base.cuda.toolchain import find_tool
from popcorn_kit.worker.compile.units import Unit, expand_flags

# What the driver, the CUDA libraries or a CUDA build of torch would provide.
_GPU_SYMBOL = re.compile(r"^(?:cu|nv|__cuda)|^_ZN?K?(?:2at|3c10|5torch)")


class NeedsGpuError(BaseException):
    """Loading needs a GPU setup. Not an Exception, so a submission's fallback cannot hide it."""


def units(job: dict[str, Any], cuda_flags: list[str], sm: int) -> list[Unit]:
    """An extension's units, with the flags that torch would use on a GPU of architecture `sm`."""
    from torch.utils import cpp_extension

    nvcc = str(find_tool("nvcc"))
    system = [*cpp_extension.include_paths(), sysconfig.get_path("include")]
    common = [
        f"-DTORCH_EXTENSION_NAME={job['name']}",
        "-DTORCH_API_INCLUDE_EXTENSION_H",
        "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE",  # a header that CPU builds of torch lack
        "-std=c++20",
        "-Xcompiler=-fPIC",
        *(f"-I{Path(folder).absolute()}" for folder in job["extra_include_paths"] or []),
        *(word for folder in system for word in ("-isystem", folder)),
    ]
    folder = Path(job["build_directory"]).absolute()
    # `native` would ask the GPU that is not there.
    own = expand_flags((flag.replace("=native", f"=sm_{sm}") for flag in cuda_flags), folder)
    cuda = (*cpp_extension.COMMON_NVCC_FLAGS, *own, "-Xptxas=-v")
    # Through nvcc, host code finds the toolkit's headers wherever they are installed.
    own_host = expand_flags(job["extra_cflags"] or [], folder)
    host = tuple(f"-Xcompiler={flag}" for flag in own_host)

    def unit(source: Path) -> Unit:
        flags, chosen = (cuda, own) if source.suffix == ".cu" else (host, own_host)
        return Unit(source, folder / f"{source.name}.o", (nvcc, *common, *flags), chosen)

    return [unit(Path(source).absolute()) for source in job["sources"]]


def link_and_load(job: dict[str, Any], compiled: list[Unit]) -> Any:
    """Link and import the extension, which shows missing symbols and lets the import go on."""
    from torch.utils import cpp_extension

    folder = Path(job["build_directory"], "without-gpu")
    folder.mkdir(exist_ok=True)
    objects = [str(unit.output) for unit in compiled]
    libraries = ["-lc10", "-ltorch_cpu", "-ltorch", "-ltorch_python"]
    output = ["-shared", "-o", f"{folder / job['name']}.so", f"-L{cpp_extension.TORCH_LIB_PATH}"]
    command = [str(find_tool("nvcc")), *objects, *libraries, *output]
    if subprocess.run(command, capture_output=True, check=False).returncode:
        raise NeedsGpuError
    try:
        return cpp_extension._import_module_from_library(
            job["name"], str(folder), job["is_python_module"]
        )
    except (OSError, ImportError) as error:
        symbol = re.search(r"undefined symbol: (\S+)", f"{error} {error.__cause__}")
        if not symbol or job["extra_ldflags"] or _GPU_SYMBOL.search(symbol[1]):
            raise NeedsGpuError from None
        raise ImportError(f"undefined symbol {torch._C._demangle(symbol[1])}") from None
