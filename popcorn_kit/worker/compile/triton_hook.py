"""Triton's compilations: outside of the GPU's turn, ahead of their first call, and side by side.

Forks of the worker call Triton's own compiler, which fills Triton's own cache. A launch still looks
its kernel up by Triton's key, so a wrong guess only wastes a core.
"""

import gc
import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from popcorn_kit.base.hashing import hash_of
from popcorn_kit.base.linux import usable_cores
from popcorn_kit.base.object_store import build_store
from popcorn_kit.model.protocol import Load
from popcorn_kit.worker import device
from popcorn_kit.worker.compile import triton_keys, triton_moved
from popcorn_kit.worker.compile.forking import in_fork
from popcorn_kit.worker.compile.triton_moved import Compilation
from popcorn_kit.worker.compile.triton_needs import Need, NeedsList, edited_alike
from popcorn_kit.worker.import_hook import after_import
from popcorn_kit.worker.turns import TURNS

Guess = Callable[[list[Need]], list[Need]]  # from the earlier needs, those to compile
_JOBS: list[Callable[[], None]] = []  # a pool's processes inherit them, as they cannot be pickled


class TritonBuilds:
    def __init__(self, request: Load, file: Path) -> None:
        self._request, self._file = request, file
        self._needs: NeedsList | None = None
        self._is_importing = True
        self._missed: set[str] = set()  # the functions that have been compiled in this process
        self._tuned: dict[str, Sequence[Any]] = {}  # by function, the configurations to be timed
        self._surprises: list[Need] = []  # first misses that no earlier run had needed
        self._has_unsaved = False
        self._sources: dict[str, Any] = {}  # those compiled, by Triton's own key and the options
        after_import("triton", self._install)

    def note_imported(self) -> None:
        self._is_importing = False
        if self._needs and self._needs.is_edited:
            self._build_ahead(list)

    def save(self) -> None:
        """Keep the list of needs. Call it after each request, since a worker ends unwarned."""
        if self._needs and self._has_unsaved:
            self._has_unsaved = False
            self._needs.save()

    def _install(self, triton: ModuleType) -> None:
        request, caching = self._request, triton.runtime.cache
        self._triton, self._ordinary = triton, triton.compiler.compile
        triton.runtime.build._build = TURNS.aside(triton.runtime.build._build)  # launchers, in C
        if request.build != "exact":
            self._tritons_key = triton_keys.install(self._file)
        if request.build == "exact" or not hasattr(caching, "get_cache_key"):  # before Triton 3.5
            triton.compiler.compile = TURNS.aside(self._ordinary)
            return
        caching.triton_key = cache(partial(_remembered, caching.triton_key, triton))
        triton_moved.install(self._file)
        triton.compiler.compile = self._compile
        text = self._file.read_text()
        if request.known_as and self._takes_shortcuts and "static_print" not in text:
            machine = triton.__version__, device.environment().sm, request.sm
            keys = [hash_of("triton needs", name, machine) for name in request.known_as]
            self._needs = NeedsList(keys, hash_of(text))
            if device.ON_GPU:  # the emulator tries only one configuration
                self._watch_autotuner(triton.runtime.autotuner.Autotuner)

    @property
    def _takes_shortcuts(self) -> bool:
        # A tool on the GPU reads lines from the binary, where they cannot be changed.
        return self._request.build == "quick" and not self._request.line_info

    def _watch_autotuner(self, autotuner: Any) -> None:
        prune = autotuner.prune_configs

        def prune_configs(tuner: Any, arguments: Any) -> Any:
            configurations = self._tuned[tuner.base_fn.__qualname__] = prune(tuner, arguments)
            return configurations

        autotuner.prune_configs = prune_configs

    def _compile(self, source: Any, target: Any = None, options: Any = None, **rest: Any) -> Any:
        if not (target and options and hasattr(source, "fn")) or self._is_being_debugged:
            return TURNS.aside(self._ordinary)(source, target, options, **rest)
        # Of two kernels that Triton's own key cannot tell apart, the server runs the first twice.
        key = hash_of(self._tritons_key(source), str(options))
        source = self._sources.get(key, source)
        kernel = self._kernel(source, target, options, rest)
        self._sources[key] = source
        return kernel

    def _kernel(self, source: Any, target: Any, options: Any, rest: dict[str, Any]) -> Any:
        ordinary = partial(self._ordinary, source, target, options, **rest)
        compilation, need = Compilation(source, target, options), Need.of(source, options)
        if self._needs and self._is_own(source.fn):
            self._needs.add(need)
            self._has_unsaved = True
        if kernel := self._found(compilation, ordinary):
            return kernel
        with TURNS.stepping_aside():
            self._note_miss(need, source.fn, build_store().is_locked(compilation.key))
            with build_store().lock(compilation.key):  # a fork may be at work on it
                if not (kernel := self._found(compilation, ordinary)):
                    kernel = ordinary()
                    compilation.note_built()
        return kernel

    def _found(self, compilation: Compilation, ordinary: Callable[[], Any]) -> Any:
        if compilation.is_cached:
            compilation.note_built()
            return ordinary()
        return compilation.built_elsewhere() if self._takes_shortcuts else None

    @property
    def _is_being_debugged(self) -> bool:
        knobs = self._triton.knobs
        wants = knobs.compilation.always_compile, knobs.compilation.override
        hook = getattr(knobs.runtime, "add_stages_inspection_hook", None)
        return any((*wants, knobs.compilation.dump_ir, knobs.compilation.listener, hook))

    def _is_own(self, function: Any) -> bool:
        return bool(function.fn.__code__.co_filename == str(self._file))

    def _note_miss(self, need: Need, function: Any, is_under_way: bool) -> None:
        """A kernel must be compiled, so start on those that are likely to follow."""
        if not (self._needs and self._is_own(function)):
            return
        is_first = not (is_under_way or need.function in self._missed)
        self._missed.add(need.function)
        configurations = self._tuned.pop(need.function, ())
        if is_first and self._needs.is_edited and self._needs.has_any_for(need.function):
            if not self._needs.was_needed(need):  # the edit may have changed a block size, say
                self._surprises.append(need)
                self._build_ahead(partial(edited_alike, news=self._surprises))
            if self._is_importing:
                self._build_ahead(list)
        if len(configurations) > 1:
            others = [need.with_values(each.all_kwargs()) for each in configurations]
            self._build_ahead(lambda _: others)

    def _build_ahead(self, guess: Guess) -> None:
        if not self._is_being_debugged:
            in_fork(partial(self._compile_all, guess, self._target()))

    def _target(self) -> Any:
        """Triton's driver would be started too early, if it were asked."""
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", device.environment().sm or self._request.sm, 32)

    def _compile_all(self, guess: Guess, target: Any) -> None:
        """In a fork, since computing a function's key fixes the values of its globals."""
        assert self._needs
        kind = self._triton.runtime.jit.JITCallable
        found = (each for each in gc.get_objects() if issubclass(type(each), kind))
        functions = list(filter(self._is_own, found))
        jobs = {}
        for need in guess(self._needs.earlier(functions)):
            for function in (each for each in functions if each.__qualname__ == need.function):
                with suppress(Exception):  # the function may have other parameters now
                    source, options = need.source(function), need.options
                    each = Compilation(source, target, options)
                    if not (each.is_cached or each.built_elsewhere()):
                        build = partial(self._ordinary, source, target, options)
                        jobs[each.key] = partial(_unless_under_way, each, build)
        _JOBS[:] = jobs.values()
        if jobs:
            processes, forking = min(len(jobs), usable_cores()), multiprocessing.get_context("fork")
            with ProcessPoolExecutor(processes, forking) as pool:
                for number in range(len(jobs)):
                    pool.submit(_run_job, number)


def _run_job(number: int) -> None:
    _JOBS[number]()


def _unless_under_way(compilation: Compilation, build: Callable[[], Any]) -> None:
    with suppress(Exception), build_store().lock(compilation.key, waits=False):
        build()  # the worker repeats a failure, and reports it
        compilation.note_built()


def _remembered(hash_installation: Callable[[], str], triton: ModuleType) -> str:
    """Triton's hash of its own files, for which it would read half a gigabyte in every process."""
    folder = Path(triton.__path__[0])
    files = sorted(path for path in folder.rglob("*") if path.suffix in (".py", ".so"))
    stamps = [(str(path), (stat := path.stat()).st_size, stat.st_ctime_ns) for path in files]
    store, key = build_store(), hash_of("triton_key", stamps)
    if found := store.get(key):
        return str(found[0])
    store.put(key, digest := hash_installation())
    return digest
