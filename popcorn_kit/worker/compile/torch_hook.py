"""Taking over, and reporting, the extensions that a submission builds through torch."""

import errno
import fcntl
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from popcorn_kit.base.cuda.compiler_errors import CompilerError
from popcorn_kit.base.cuda.gpus import build_targets
from popcorn_kit.base.cuda.toolchain import find_tool, toolkit_home
from popcorn_kit.base.object_store import build_store
from popcorn_kit.emulator.kernels import BuildInfo
from popcorn_kit.model.protocol import Build, Load, ProvisionalCompileError
from popcorn_kit.model.result import BuildStep
from popcorn_kit.worker import device
from popcorn_kit.worker.compile import emulated
from popcorn_kit.worker.compile.cache import Cache
from popcorn_kit.worker.compile.compiler import Compiler
from popcorn_kit.worker.compile.ptxas import kernel_resources
from popcorn_kit.worker.compile.units import CommandError, Unit, ninja_link, ninja_units
from popcorn_kit.worker.import_hook import after_import
from popcorn_kit.worker.turns import TURNS

Notify = Callable[[object], None]
# The function that replaces ninja for the current thread's build.
_ninja_replacement: ContextVar[Callable[[], None] | None] = ContextVar("build", default=None)
_is_planning = ContextVar("planning", default=False)


class MissingToolError(BaseException):
    """A build tool is absent. Not an Exception, so a submission's fallback cannot hide it."""


class _PlannedError(Exception):
    """Leaves torch's build once its commands are known. The argument runs the compilers."""


def planned(load: Callable[[], object]) -> Callable[[], object]:
    """A function that only compiles, into the cache, the extension that `load` would build."""
    token = _is_planning.set(True)
    try:
        load()
    except _PlannedError as plan:
        return plan.args[0]  # type: ignore[no-any-return]
    finally:
        _is_planning.reset(token)
    return lambda: None


def watch_builds(
    request: Load, notify: Notify, meanwhile: Callable[[], None] = lambda: None
) -> None:
    """Route torch's extension builds through the kit, and report each one to `notify`.

    `meanwhile` is called while the compilers run.
    """
    extension_of = partial(_Extension, request, notify, meanwhile, Path.cwd().parent)
    after_import("torch.utils.cpp_extension", partial(_hook, extension_of))


def _hook(
    extension_of: Callable[[dict[str, Any]], "_Extension"], cpp_extension: ModuleType
) -> None:
    """Wrap `_jit_compile`, which `load` and `load_inline` call once the sources are on disk."""
    jit_compile, run_ninja = cpp_extension._jit_compile, cpp_extension._run_ninja_build

    @wraps(jit_compile)
    def watched(*args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(jit_compile).bind(*args, **kwargs)

        def torch_load() -> Any:
            return jit_compile(*call.args, **call.kwargs)  # as they are by then

        if _is_planning.get():
            extension_of(call.arguments).plan(torch_load)
        with TURNS.stepping_aside():
            return extension_of(call.arguments).load(torch_load)

    def run_build(build_directory: str, verbose: bool, error_prefix: str) -> None:
        if replacement := _ninja_replacement.get():
            return replacement()
        if verbose:  # torch then leaves the compiler's errors out of its exception
            with suppress(RuntimeError):
                return run_ninja(build_directory, True, error_prefix)  # type: ignore[no-any-return]
        return run_ninja(build_directory, False, error_prefix)  # type: ignore[no-any-return]

    if not device.ON_GPU and (home := toolkit_home()):  # files read it to find headers
        vars(cpp_extension)["CUDA_HOME"] = str(home)
    vars(cpp_extension).update(_jit_compile=watched, _run_ninja_build=run_build)


class _Extension:
    """One extension's build. `job` holds the arguments of torch's `_jit_compile`."""

    def __init__(
        self,
        request: Load,
        notify: Notify,
        meanwhile: Callable[[], None],
        root: Path,
        job: dict[str, Any],
    ) -> None:
        self._job, self._request, self._notify, self._meanwhile = job, request, notify, meanwhile
        self._folder = Path(job["build_directory"]).absolute()
        if absent := [path for path in job["sources"] if not Path(path).is_file()]:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", absent[0])
        self._sources = {Path(path).name: Path(path).read_text() for path in job["sources"]}
        self._has_cuda = bool(job["with_cuda"]) or any(n.endswith(".cu") for n in self._sources)
        self._steps: tuple[BuildStep, ...] = ()
        self._log = ""
        sm = device.environment().sm or request.sm
        store = build_store()
        is_cold = request.build == "exact"
        cache = None if is_cold else Cache(store, [self._folder, root], sm, str(torch.__version__))
        self._compiler = Compiler(cache, sm, request.build == "quick", self._report_provisional)

    def load(self, torch_load: Callable[[], Any]) -> Any:
        flags, failure = self._cuda_flags(), None
        try:
            if self._has_cuda and find_tool("nvcc") is None:
                raise MissingToolError("nvcc")
            with _exclusive_use(self._folder):
                if self._has_cuda and not device.ON_GPU:
                    with _as_torch_build_error(self._job["name"]):
                        units = emulated.units(self._job, flags, self._request.sm)
                    build = partial(self._compile, units)
                    build()
                    return self._load_or_rebuild(partial(self._load_emulated, units), build)
                return self._build_with_torch(torch_load)
        except RuntimeError as error:
            failure = str(error)[:200_000]
            raise
        finally:
            reports_resources = self._request.line_info or not device.ON_GPU
            kernels = kernel_resources(self._log) if reports_resources else []
            resources = tuple(replace(k, name=torch._C._demangle(k.name)) for k in kernels)
            targets = build_targets(flags) if self._has_cuda else ()
            self._notify(Build(self._sources, targets, resources, failure, self._steps))

    def plan(self, torch_load: Callable[[], Any]) -> None:
        """Raise _PlannedError. The compilers report nothing, since the real build follows."""
        compiler = replace(self._compiler, on_provisional_error=lambda unit, error: None)

        def leave(units: Sequence[Unit]) -> None:
            raise _PlannedError(partial(compiler.build, units))

        if self._has_cuda and not device.ON_GPU:
            leave(emulated.units(self._job, self._cuda_flags(), self._request.sm))
        with _replacing_ninja(lambda: leave(self._ninja_units())):
            torch_load()

    def _report_provisional(self, unit: Unit, error: CompilerError) -> None:
        source = self._sources[unit.source.name] if error.file.endswith(unit.source.name) else ""
        self._notify(ProvisionalCompileError(error.text, source, error.line))

    def _cuda_flags(self) -> list[str]:
        """The submission's nvcc flags, with the architectures that torch would add."""
        from torch.utils import cpp_extension

        flags = list(self._job["extra_cuda_cflags"] or [])
        if self._has_cuda and not any("arch" in flag for flag in flags):
            if not device.ON_GPU:
                os.environ.setdefault("TORCH_CUDA_ARCH_LIST", f"{self._request.sm / 10}+PTX")
            if os.environ.get("TORCH_CUDA_ARCH_LIST"):
                return cpp_extension._get_cuda_arch_flags() + flags
        return flags

    def _build_with_torch(self, torch_load: Callable[[], Any]) -> Any:
        """Let torch write the commands, as on the server. Without --exact, the kit runs them."""
        job = self._job
        if self._request.line_info:
            job["extra_cuda_cflags"] = [
                *(job["extra_cuda_cflags"] or []),
                "-lineinfo",
                "-Xptxas=-v",
            ]
        if self._request.build == "exact":
            # The submission may reuse a build folder. Without its log, ninja rebuilds everything.
            (self._folder / ".ninja_log").unlink(missing_ok=True)
            return torch_load()

        def build() -> None:
            with _as_torch_build_error(job["name"]):
                self._compile(self._ninja_units())
                may_need_no_torch = self._compiler.takes_shortcuts and not job["is_python_module"]
                linked = ninja_link(self._folder, may_need_no_torch)
            if job["verbose"]:
                sys.stdout.write(self._log + linked)

        with _replacing_ninja(build):
            return self._load_or_rebuild(torch_load, build)

    def _ninja_units(self) -> list[Unit]:
        flags = self._job["extra_cflags"] or [], self._job["extra_cuda_cflags"] or []
        return ninja_units(self._folder, *flags)

    def _load_emulated(self, units: Sequence[Unit]) -> Any:
        with _as_torch_build_error(self._job["name"]):
            folder = emulated.link(self._job, units)
        build = BuildInfo(self._sources, tuple(kernel_resources(self._log)))
        return emulated.load(self._job, folder, build)

    def _compile(self, units: Sequence[Unit]) -> None:
        with _as_torch_build_error(self._job["name"]):
            self._steps, self._log = self._compiler.build(units, self._meanwhile)

    def _load_or_rebuild(self, load: Callable[[], Any], build: Callable[[], None]) -> Any:
        """Call `load`. If it fails after a header stub, rebuild without shortcuts and retry."""
        try:
            return load()
        except (ImportError, OSError):
            # A header that was left out may have defined the symbol that is missing.
            if not any("headers" in name for step in self._steps for name in step.shortcuts):
                raise
        self._compiler = replace(self._compiler, takes_shortcuts=False)
        build()
        return load()


@contextmanager
def _replacing_ninja(build: Callable[[], None]) -> Iterator[None]:
    token = _ninja_replacement.set(build)
    try:
        yield
    finally:
        _ninja_replacement.reset(token)


@contextmanager
def _as_torch_build_error(name: str) -> Iterator[None]:
    try:
        yield
    except CommandError as error:
        raise RuntimeError(f"Error building extension '{name}': {error}") from None


@contextmanager
def _exclusive_use(folder: Path) -> Iterator[None]:
    """Lock the folder. Delete torch's lock file: one left by a killed build would hang torch."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        (folder / "lock").unlink(missing_ok=True)
        yield
    finally:
        os.close(descriptor)
