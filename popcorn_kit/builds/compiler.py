"""Making an extension's objects: from the cache, by a shortcut, or else the ordinary way."""

import hashlib
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from popcorn_kit.builds.architectures import for_one_architecture
from popcorn_kit.builds.cache import Cache, Made
from popcorn_kit.builds.equivalence import Judge
from popcorn_kit.builds.headers import StandIn, stand_ins
from popcorn_kit.builds.phases import compile_in_phases
from popcorn_kit.builds.units import CommandError, Compiled, Unit, compile_plainly, run
from popcorn_kit.cuda_text import CompilerError, compiler_errors
from popcorn_kit.gpus import build_targets
from popcorn_kit.records import BuildStep


@dataclass(frozen=True)
class _Way:
    command: tuple[str, ...]
    compile: Callable[[Unit, Sequence[str]], Compiled]
    shortcuts: tuple[str, ...] = ()
    stand_in: StandIn | None = None


@dataclass(frozen=True)
class Compiler:
    cache: Cache | None
    sm: int
    takes_shortcuts: bool
    suspect: Callable[[Unit, CompilerError], None]  # told of an error that is yet to be confirmed

    def build(self, units: Sequence[Unit]) -> tuple[tuple[BuildStep, ...], str]:
        """How each object was made, and what the compilers printed."""
        with ThreadPoolExecutor() as pool:
            steps, logs = zip(*pool.map(self._build, units), strict=True)
        return steps, "".join(logs)

    def _build(self, unit: Unit) -> tuple[BuildStep, str]:
        started = time.monotonic()
        way, cached, log = self._obtain(unit)
        return BuildStep(unit.source.name, cached, way.shortcuts, time.monotonic() - started), log

    def _obtain(self, unit: Unit) -> tuple[_Way, bool, str]:
        ordinary = _Way(unit.command, compile_plainly)
        if self.cache is None:
            return ordinary, False, compile_plainly(unit, unit.command).log
        quick = list(self._quick_ways(unit)) if self.takes_shortcuts else []
        for way in (ordinary, *quick):
            if found := self.cache.get(_key(unit, way, self.cache)):
                return way, True, _unpack(found, unit)
        judge = Judge(unit, self.cache)
        for way in quick:
            try:
                if way.stand_in is None or judge.allows(way.stand_in):
                    if "one-architecture" in way.shortcuts:  # nvcc may not know the others
                        run([*unit.command, "--dryrun", "-c", str(unit.source)], unit.folder)
                    return way, False, _make(unit, way, self.cache)
            except CommandError as error:
                # The verdict is the ordinary build's, but a typo need not wait for that.
                for first in compiler_errors(str(error))[:1]:
                    if not (way.stand_in and judge.explains(first.text, way.stand_in)):
                        self.suspect(unit, first)
                if way.stand_in is None or way.stand_in.name == "slim-headers":
                    break
        return ordinary, False, _make(unit, ordinary, self.cache)

    def _quick_ways(self, unit: Unit) -> Iterator[_Way]:
        command, compile_, shortcuts = unit.command, compile_plainly, []
        if unit.is_cuda:
            command, compile_ = for_one_architecture(unit, self.sm), compile_in_phases
            shortcuts = ["one-architecture"] * (command != unit.command) + ["side-by-side"]
        for stand_in in stand_ins(unit):
            flag = stand_in.install(unit)
            yield _Way((*command, flag), compile_, (stand_in.name, *shortcuts), stand_in)
        if shortcuts:
            yield _Way(command, compile_, tuple(shortcuts))


def _key(unit: Unit, way: _Way, cache: Cache) -> str:
    source = hashlib.sha256(unit.source.read_bytes()).hexdigest()
    # Many files take a new name with every edit, which the kernels' source never sees.
    is_nameless = not (re.search(r'EXTENSION_NAME|include\s*"', unit.code) or unit.folders("-I"))
    dropped = ("-DTORCH_EXTENSION_NAME=",) if unit.is_cuda and is_nameless else ()
    command = [word for word in unit.command if not word.startswith(dropped)]
    narrowed = build_targets(way.command)
    return cache.key(unit, command, unit.source.name, source, way.shortcuts, way.stand_in, narrowed)


def _make(unit: Unit, way: _Way, cache: Cache) -> str:
    def make() -> tuple[Made, list[Path]]:
        compiled = way.compile(unit, way.command)
        return (compiled.log, unit.output.read_bytes()), list(compiled.inputs)

    return _unpack(cache.get_or_make(unit, _key(unit, way, cache), make), unit)


def _unpack(made: Made, unit: Unit) -> str:
    log, content = made
    unit.output.write_bytes(content)
    return str(log)
