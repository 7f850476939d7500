"""Getting as far as possible with CUDA and Triton submissions when there is no GPU."""

import hashlib
import os
import re
import shlex
import subprocess
import sysconfig
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy
import torch

from popcorn_kit.cuda_text import kernel_resources
from popcorn_kit.records import KernelResources
from popcorn_kit.toolchain import find_tool, nvcc_version

# What the driver, the CUDA libraries or a CUDA build of torch would provide.
_GPU_SYMBOL = re.compile(r"^(?:cu|nv|__cuda)|^_ZN?K?(?:2at|3c10|5torch)")


class NeedsGpuError(BaseException):
    """Not an Exception, so that a submission's fallback cannot turn it into a pass."""


@contextmanager
def pretend_gpu(sm: int) -> Iterator[None]:
    """Many files ask about the GPU at import, to decide whether and how to build."""
    with (
        patch.object(torch.cuda, "is_available", return_value=True),
        patch.object(torch.cuda, "get_device_capability", return_value=divmod(sm, 10)),
    ):
        yield


def interpret_triton() -> None:
    os.environ["TRITON_INTERPRET"] = "1"
    # The interpreter computes in NumPy, which warns about arithmetic that a GPU does silently.
    numpy.seterr(all="ignore")
    if find_spec("triton"):
        from triton.runtime.autotuner import Autotuner

        # Autotuning needs a GPU's clock. With equal times it takes the first configuration.
        Autotuner._bench = lambda *args, **kwargs: [1.0, 1.0, 1.0]


def compile_only(
    job: dict[str, Any], cuda_flags: list[str], sm: int
) -> tuple[KernelResources, ...]:
    """Compile an extension's sources with torch's flags, for a GPU that is not there."""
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
    # torch hands the flags to a shell. `native` would ask the GPU that is not there.
    own = shlex.split(" ".join(cuda_flags).replace("=native", f"=sm_{sm}"))
    cuda = [*cpp_extension.COMMON_NVCC_FLAGS, *own, "-Xptxas=-v"]
    # Through nvcc, host code finds the toolkit's headers wherever they are installed.
    host = [f"-Xcompiler={flag}" for flag in shlex.split(" ".join(job["extra_cflags"] or []))]
    commands = [
        [nvcc, *common, *(cuda if source.endswith(".cu") else host), "-c", source]
        for source in job["sources"]
    ]
    with ThreadPoolExecutor() as pool:
        log = "\n".join(pool.map(_run_once, commands))
    return tuple(
        replace(kernel, name=torch._C._demangle(kernel.name)) for kernel in kernel_resources(log)
    )


def link_and_load(job: dict[str, Any]) -> Any:
    """Loading needs no GPU. It shows missing symbols, and lets the rest of the import run."""
    from torch.utils import cpp_extension

    folder = Path(job["build_directory"], "without-gpu")
    folder.mkdir(exist_ok=True)
    objects = [f"{source}.unlinked.o" for source in job["sources"]]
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


def _run_once(command: list[str]) -> str:
    """The compiler's output, remembered for as long as its inputs stay the same."""
    source = Path(command[-1])
    inputs = repr((command, source.read_text(), torch.__version__, nvcc_version()))
    key = hashlib.sha256(inputs.encode()).hexdigest() + "\n"
    log = source.with_name(f"{source.name}.log")
    if log.is_file() and (saved := log.read_text()).endswith(key):
        return saved.removesuffix(key)
    log.unlink(missing_ok=True)
    done = subprocess.run(
        [*command, "-o", f"{source}.unlinked.o"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode:
        raise RuntimeError(f"Error building extension: {done.stdout}")
    log.write_text(done.stdout + key)  # the key goes last, so that half a file is no match
    return done.stdout
