"""The software of the server's image for the T4, L4, A100, H100 and B200.

The source is src/runners/modal_runner.py of gpu-mode/kernelbot at commit 904cf57, and the metadata
of the packages that it installs. Its other runners have other images.
"""

import re
import sys
from contextlib import suppress
from importlib import metadata

PYTHON, TORCH, TRITON, CUDA = "3.13", "2.12.0", "3.7.0", "13.3"
CUTLASS, CUDA_PYTHON = "4.5.2", "13.0"
RELEASES = {"python": PYTHON, "torch": TORCH, "triton": TRITON, "cutlass": CUTLASS}
# SOL-ExecBench's, from its uv.lock at commit 8d2237d.
EXECBENCH_RELEASES = {"python": "3.12", "torch": "2.10.0", "triton": "3.6.0", "cutlass": "4.4.1"}

# What to give pip, by the name that is imported, where the two differ or the server pins a release.
_REQUIREMENTS = {
    "torch": f"torch=={TORCH}",
    "triton": f"triton=={TRITON}",
    "cutlass": f"nvidia-cutlass-dsl=={CUTLASS}",
    "cuda": f"cuda-python=={CUDA_PYTHON}",
    "nvmath": "nvmath-python[cu13-dx]==0.9.0",
    "numpy": "numpy~=2.3",
    "tinygrad": "tinygrad~=0.10",
    "yaml": "PyYAML",
    "sklearn": "scikit-learn",
    "markdown_it": "markdown-it-py",
}
# The namespace `cuda` is shared by several distributions.
NAMESPACE_PARTS = {"cuda.tile": "cuda-tile", "cuda.core": "cuda-core"}
# For an image of the kit's own with the server's versions.
BASE_IMAGE = f"nvidia/cuda:{CUDA}.0-devel-ubuntu24.04"
NSIGHT_COMPUTE = "2025.2.1"  # the toolkit's own gives NaN counters on Modal's B200
CUTLASS_HEADERS = f"https://github.com/NVIDIA/cutlass/archive/refs/tags/v{CUTLASS}.tar.gz"
CUTLASS_REMEDY = (
    f"Run `git clone --depth 1 --branch v{CUTLASS} https://github.com/NVIDIA/cutlass` and "
    "`export CUTLASS_PATH=$PWD/cutlass`."
)
MATHDX_HEADERS = (
    "https://developer.download.nvidia.com/compute/cublasdx/redist/cublasdx/cuda13/"
    "nvidia-mathdx-26.06.0-cuda13.tar.gz"
)
HEADER_VARIABLES = {
    "CUTLASS_PATH": "/opt/cutlass",
    "MATHDX_HOME": "/opt/mathdx",
    "CPLUS_INCLUDE_PATH": "/opt/mathdx/include:/opt/mathdx/external/cutlass/include:"
    "/opt/cutlass/include:/opt/cutlass/tools/util/include",
}
IMAGE_PACKAGES = (
    *(_REQUIREMENTS[name] for name in ("torch", "cutlass", "cuda", "nvmath", "numpy", "tinygrad")),
    *("cuda-core[cu13]", "cuda-tile==1.4.0", "cuda-toolkit[cccl,nvrtc]==13.0.2"),
    "nvidia-libmathdx-cu13==0.3.2.6",
    *("helion", "ninja", "packaging", "PyYAML", "requests", "setuptools", "wheel"),
)
_OTHER_PACKAGES = """
    helion ninja nvidia requests packaging wheel pytest setuptools pip torchgen functorch
    filelock fsspec jinja2 markupsafe mpmath networkx sympy typing_extensions
    certifi charset_normalizer idna urllib3 iniconfig pluggy pygments
    filecheck psutil rich mdurl scipy joblib threadpoolctl numba llvmlite
"""
_REMOVED_FROM_PYTHON = """
    aifc asynchat asyncore audioop cgi cgitb chunk crypt imghdr imp lib2to3 mailcap msilib
    nis nntplib ossaudiodev pipes smtpd sndhdr spwd sunau telnetlib uu xdrlib
"""
INSTALLED = frozenset(
    {*_REQUIREMENTS, *_OTHER_PACKAGES.split()}
    | (sys.stdlib_module_names - set(_REMOVED_FROM_PYTHON.split()))
    | {"__main__"}
)
MODULES = INSTALLED | {"task", "reference", "utils", "eval", "submission"}
# These come with the AMD runners, and work on no other GPU.
AMD_PACKAGES = ("aiter",)


def install_command(
    package: str, python: str = PYTHON, releases: dict[str, str] = RELEASES
) -> str | None:
    """The command that installs the server's release, or None if the package is not known."""
    if package == "helion" and python.startswith("3.11"):  # where 1.6 cannot be imported
        return "pip install 'helion<1.6'"
    requirement = (_REQUIREMENTS | NAMESPACE_PARTS).get(package, package in MODULES and package)
    if requirement and package in releases:
        requirement = f"{requirement.partition('==')[0]}=={releases[package]}"
    return f"pip install '{requirement}'" if requirement else None


def may_come_with(package: str) -> str | None:
    """A package of the image that, as installed here, needs `package`.

    The image pins few releases, so a later one may bring a package that the table lacks.
    """
    providers = metadata.packages_distributions()
    wanted = set(map(_distribution_name, providers.get(package, ())))
    for module in sorted(MODULES & providers.keys()) if wanted else ():
        with suppress(metadata.PackageNotFoundError):
            needs = metadata.requires(providers[module][0]) or ()
            if wanted & {_distribution_name(line) for line in needs if "extra ==" not in line}:
                return module
    return None


def _distribution_name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()
