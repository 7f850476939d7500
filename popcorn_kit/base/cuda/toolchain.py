"""The CUDA tools and the driver on this machine, found without torch."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_NVIDIA_WHEELS, _TRITON_WHEEL = "nvidia/cu13/bin", "triton/backends/nvidia/bin"


@dataclass(frozen=True)
class Driver:
    version: str
    gpus: tuple[str, ...]


def find_tool(name: str) -> str | None:
    """Look for a toolkit program in the order in which torch looks for nvcc."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    if home:
        return shutil.which(name, path=Path(home, "bin"))
    found = shutil.which(name) or shutil.which(name, path="/usr/local/cuda/bin")
    return found or _in_wheels(name)


def _in_wheels(name: str) -> str | None:
    """A program from NVIDIA's wheels. Only the emulator uses them, as torch cannot link them."""
    found = _in_packages(name, _NVIDIA_WHEELS)
    return found if found and nvidia_driver() is None else None


def find_disassembler(name: str) -> str | None:
    """nvdisasm or cuobjdump: the toolkit's, or else a copy in NVIDIA's wheels or in Triton's."""
    return find_tool(name) or _in_packages(name, _NVIDIA_WHEELS, _TRITON_WHEEL)


def _in_packages(name: str, *places: str) -> str | None:
    folders = (str(Path(entry, place)) for place in places for entry in sys.path)
    return shutil.which(name, path=os.pathsep.join(folders))


def host_compiler() -> str:
    return os.environ.get("CXX", "c++")


def find_ncu() -> str | None:
    """The path of Nsight Compute, which is often installed separately from the toolkit."""
    standalone = sorted(Path("/opt/nvidia/nsight-compute").glob("*/ncu"), reverse=True)
    return shutil.which("ncu") or find_tool("ncu") or next(map(str, standalone), None)


def nvcc_version() -> str | None:
    nvcc = find_tool("nvcc")
    return nvcc and _version_of(nvcc, Path(nvcc).stat().st_mtime_ns)


@cache
def _version_of(nvcc: str, mtime_ns: int) -> str | None:
    """nvcc's version, cached until the file changes, since a search asks once for each variant."""
    banner = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=False)
    version = re.search(r"\bV(\d[\d.]+)", banner.stdout)
    return version[1] if version else None


def nvidia_driver() -> Driver | None:
    import pynvml

    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        names = tuple(map(pynvml.nvmlDeviceGetName, handles))
        return Driver(pynvml.nvmlSystemGetDriverVersion(), names)
    except pynvml.NVMLError:
        return None
