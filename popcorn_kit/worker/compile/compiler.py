"""Making an extension's objects: from the cache, by a shortcut, or else the ordinary way."""

import hashlib
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from popcorn_kit.base.cuda.compiler_errors import CompilerError, compiler_errors
from popcorn_kit.base.cuda.gpus import build_targets
from popcorn_kit.model.result import BuildStep
from popcorn_kit.worker.compile.architectures import for_one_architecture
from popcorn_kit.worker.compile.cache import Cache, Entry
from popcorn_kit.worker.compile.header_safety import HeaderSafety
from popcorn_kit.worker.compile.header_stubs import HeaderStub, header_stubs
from popcorn_kit.worker.compile.nvcc_steps import compile_steps_in_parallel
from popcorn_kit.worker.compile.units import CommandError, Compiled, Unit, compile_plainly, run

_MISSING_HEADER = re.compile(r"fatal error: \S+: No such file")


@dataclass(frozen=True)
class _Strategy:
    """One way to compile a unit: the ordinary command, or one with shortcuts."""

    command: tuple[str, ...]
    compile: Callable[[Unit, Sequence[str]], Compiled]
    shortcuts: tuple[str, ...] = ()
    stub: HeaderStub | None = None


@dataclass(frozen=True)
class Compiler:
    cache: Cache | None
    sm: int
    takes_shortcuts: bool
    # Called with an error from a shortcut build, which the ordinary build has yet to confirm.
    on_provisional_error: Callable[[Unit, CompilerError], None]

    def build(
        self, units: Sequence[Unit], meanwhile: Callable[[], None] = lambda: None
    ) -> tuple[tuple[BuildStep, ...], str]:
        """Compile the units in parallel. Return how each was made, and the compilers' output."""
        with ThreadPoolExecutor() as pool:
            built = pool.map(self._build, units)
            meanwhile()
            steps, logs = zip(*built, strict=True)
        return steps, "".join(logs)

    def _build(self, unit: Unit) -> tuple[BuildStep, str]:
        started = time.monotonic()
        strategy, cached, log = self._obtain(unit)
        seconds = time.monotonic() - started
        return BuildStep(unit.source.name, cached, strategy.shortcuts, seconds), log

    def _obtain(self, unit: Unit) -> tuple[_Strategy, bool, str]:
        """Write the unit's object. Return the strategy used, whether it was cached, and the log."""
        ordinary = _Strategy(unit.command, compile_plainly)
        if self.cache is None:
            return ordinary, False, compile_plainly(unit, unit.command).log
        quick = list(self._shortcut_strategies(unit, self.cache)) if self.takes_shortcuts else []
        for strategy in (ordinary, *quick):
            if found := self.cache.get(_key(unit, strategy, self.cache)):
                return strategy, True, _unpack(found, unit)
        safety = HeaderSafety(unit, self.cache)
        for strategy in quick:
            try:
                if strategy.stub is None or safety.allows(strategy.stub):
                    if "one-architecture" in strategy.shortcuts:
                        # Fail as the full command would if nvcc does not know a dropped target.
                        run([*unit.command, "--dryrun", "-c", str(unit.source)], unit.folder)
                    return strategy, False, _make(unit, strategy, self.cache)
            except CommandError as error:
                if _MISSING_HEADER.search(str(error)):
                    raise  # no shortcut hides a header, so the ordinary build would say the same
                # The ordinary build gives the verdict, but a typo can be reported right away.
                for first in compiler_errors(str(error))[:1]:
                    if not (strategy.stub and safety.explains(first.text, strategy.stub)):
                        self.on_provisional_error(unit, first)
                if strategy.stub is None or strategy.stub.name == "slim-headers":
                    break
        return ordinary, False, _make(unit, ordinary, self.cache)

    def _shortcut_strategies(self, unit: Unit, cache: Cache) -> Iterator[_Strategy]:
        """The strategies with shortcuts that may apply to the unit, the quickest first."""
        command, shortcuts = unit.command, []
        compile_: Callable[[Unit, Sequence[str]], Compiled] = compile_plainly
        if unit.is_cuda:
            command = for_one_architecture(unit, self.sm)
            compile_ = partial(compile_steps_in_parallel, cache)
            if command != unit.command:
                shortcuts.append("one-architecture")
            shortcuts.append("side-by-side")
        for stub in header_stubs(unit):
            flag = stub.install(unit)
            yield _Strategy((*command, flag), compile_, (stub.name, *shortcuts), stub)
        if shortcuts:
            yield _Strategy(command, compile_, tuple(shortcuts))


def _key(unit: Unit, strategy: _Strategy, cache: Cache) -> str:
    source = hashlib.sha256(unit.source.read_bytes()).hexdigest()
    may_use_name = re.search(r'EXTENSION_NAME|include\s*"', unit.code) or unit.folders("-I")
    command = unit.command if may_use_name or not unit.is_cuda else unit.command_without_name
    narrowed = build_targets(strategy.command)
    return cache.key(
        unit, command, unit.source.name, source, strategy.shortcuts, strategy.stub, narrowed
    )


def _make(unit: Unit, strategy: _Strategy, cache: Cache) -> str:
    def make() -> tuple[Entry, list[Path]]:
        compiled = strategy.compile(unit, strategy.command)
        return (compiled.log, unit.output.read_bytes()), list(compiled.inputs)

    return _unpack(cache.get_or_make(unit, _key(unit, strategy, cache), make), unit)


def _unpack(entry: Entry, unit: Unit) -> str:
    """Write a cache entry's object to the unit's output, and return its compiler log."""
    log, content = entry
    unit.output.write_bytes(content)
    return str(log)
