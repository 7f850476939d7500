"""Watching the extensions that a submission builds through torch."""

import fcntl
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

from popcorn_kit.gpus import build_targets
from popcorn_kit.protocol import Build, Load
from popcorn_kit.toolchain import find_tool
from popcorn_kit.worker import device, without_gpu


class MissingToolError(BaseException):
    """Not an Exception, so that a submission's fallback cannot turn it into a pass."""


def watch_builds(request: Load, notify: Callable[[object], None]) -> None:
    """Hook the step that `load` and `load_inline` share, once the sources are on disk."""
    from torch.utils import cpp_extension

    build = cpp_extension._jit_compile

    @wraps(build)
    def watched(*args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(build).bind(*args, **kwargs)
        job = call.arguments
        sources = {Path(path).name: Path(path).read_text() for path in job["sources"]}
        has_cuda = any(name.endswith(".cu") for name in sources)
        flags = list(job["extra_cuda_cflags"] or [])
        if has_cuda and not any("arch" in flag for flag in flags):
            if not device.ON_GPU:
                os.environ.setdefault("TORCH_CUDA_ARCH_LIST", f"{request.sm / 10}+PTX")
            if os.environ.get("TORCH_CUDA_ARCH_LIST"):
                flags = cpp_extension._get_cuda_arch_flags() + flags
        targets = build_targets(flags) if has_cuda else ()
        resources, failure = None, None
        try:
            if has_cuda and find_tool("nvcc") is None:
                raise MissingToolError("nvcc")
            if has_cuda and not device.ON_GPU:
                resources = without_gpu.compile_only(job, flags, request.sm)
                return without_gpu.link_and_load(job)
            if request.line_info:
                job["extra_cuda_cflags"] = [*(job["extra_cuda_cflags"] or []), "-lineinfo"]
            with _sole_use(job["build_directory"]):
                return build(*call.args, **call.kwargs)
        except RuntimeError as error:
            failure = str(error)[:200_000]
            raise
        finally:
            notify(Build(sources, targets, resources or (), failure))

    cpp_extension._jit_compile = watched


@contextmanager
def _sole_use(folder: str) -> Iterator[None]:
    """torch's own lock is a plain file, on which it would wait for ever after a killed build."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        Path(folder, "lock").unlink(missing_ok=True)
        yield
    finally:
        os.close(descriptor)
