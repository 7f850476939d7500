"""What this machine can run, and how to mend what it cannot."""

import os
import shutil
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from popcorn_kit.errors import KitError
from popcorn_kit.link import open_link
from popcorn_kit.options import Options
from popcorn_kit.paths import cache_folder
from popcorn_kit.problem import built_in_problems
from popcorn_kit.records import Environment
from popcorn_kit.toolchain import find_ncu, find_tool, nvcc_version, nvidia_driver

_SERVER = "the server has"


@dataclass(frozen=True)
class Item:
    name: str
    found: str | None
    remedy: str | None = None  # None if all is well
    essential: bool = False


@dataclass(frozen=True)
class Health:
    items: tuple[Item, ...]
    runs: dict[str, str]  # for each kind of submission, what happens to it here

    @property
    def is_usable(self) -> bool:
        return not any(item.essential and item.remedy for item in self.items)


def examine(device: str | None = None) -> Health:
    try:
        with open_link(built_in_problems()[0], Options(device=device)) as link:
            here = link.environment
    except (KitError, OSError) as error:
        if device is not None:
            raise
        remedy = f"Install torch, and make {cache_folder()} writable. The trouble: {error}"
        return Health((Item("worker", None, remedy, essential=True),), {})
    items = {item.name: item for item in _items(here)}
    on_gpu = here.device == "cuda"
    builds = not any(items[name].remedy for name in ("nvcc", "c++"))
    runs = {
        "torch": "checked and timed on the GPU" if on_gpu else "checked and timed on the CPU",
        "triton": "checked and timed on the GPU" if on_gpu else "checked in the interpreter",
        "cuda": "checked and timed on the GPU" if on_gpu else "compiled, but not run",
    }
    for kind, is_ready in (("triton", items["triton"].found), ("cuda", builds)):
        runs[kind] = runs[kind] if is_ready else "static rules only"
    return Health(tuple(items.values()), runs)


def _items(here: Environment) -> Iterator[Item]:
    yield Item("python", f"{here.python} ({_SERVER} 3.13)")
    yield Item("torch", f"{here.torch} ({_SERVER} 2.12.0)")
    yield _gpu(here)
    yield _nvcc(here)
    triton = next((each.version for each in metadata.distributions(name="triton")), None)
    yield _item("triton", triton and f"{triton} ({_SERVER} 3.7.0)", "Run `pip install triton`.")
    compiler = shutil.which(os.environ.get("CXX", "c++"))
    yield _item("c++", compiler, "Install g++; extensions and torch.compile need it.")
    header = Path(sysconfig.get_path("include"), "Python.h")
    remedy = "Install Python's headers (python3-dev); most load_inline files need them."
    yield _item("Python.h", str(header) if header.exists() else None, remedy)
    remedy = "Install the full CUDA toolkit to use --sanitize."
    yield _item("compute-sanitizer", find_tool("compute-sanitizer"), remedy)
    yield _item("ncu", find_ncu(), "Install Nsight Compute for the counters in `pk profile`.")
    yield Item("builds", str(cache_folder()))


def _item(name: str, found: str | None, remedy: str) -> Item:
    return Item(name, found, None if found else remedy)


def _gpu(here: Environment) -> Item:
    if here.device == "cuda":
        size = f"{here.multiprocessors} SMs, {here.memory_bytes / 2**30:.0f} GiB"
        return Item("gpu", f"{here.name} (sm_{here.sm}, {size}, driver {here.driver})")
    driver = nvidia_driver()
    if driver and driver.gpus:
        remedy = (
            f"The driver ({driver.version}) sees a {driver.gpus[0]}, but torch does not. Install "
            "a CUDA build of torch that suits the driver, and check CUDA_VISIBLE_DEVICES."
        )
        return Item("gpu", None, remedy)
    return Item("gpu", None, "CUDA kernels and real times need an NVIDIA GPU and its driver.")


def _nvcc(here: Environment) -> Item:
    version = nvcc_version()
    if version and here.cuda and version.split(".")[0] != here.cuda.split(".")[0]:
        remedy = (
            f"torch is built for CUDA {here.cuda}. Point CUDA_HOME at a toolkit of that series."
        )
        return Item("nvcc", version, remedy)
    remedy = "Install the CUDA toolkit, or set CUDA_HOME, to build CUDA submissions."
    return _item("nvcc", version and f"{version} ({_SERVER} 13.3)", remedy)
