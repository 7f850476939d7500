"""Whether a source means the same with a stand-in as with torch's real headers.

A stand-in that lacks something fails to compile, and the ordinary build takes over. The danger is
the reverse: a name of the source's that collides with one in a header that was left out.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from popcorn_kit.builds import names
from popcorn_kit.builds.cache import Cache, Made
from popcorn_kit.builds.headers import StandIn, included
from popcorn_kit.builds.names import GLOBAL, Names
from popcorn_kit.builds.units import Unit, listed_inputs, run
from popcorn_kit.gpus import without_targets

# Flags under which torch's headers compile as they do without them.
_HARMLESS = re.compile(
    r"""(?x) -O\w* | -[gGw] | -I.+ | -W(?!error)\S+ | --?std=c\+\+(17|20)
    | -D(?!TORCH|AT_|C10|USE_|_GLIBCXX)\w+(=.*)? | -U__CUDA_NO_\w+
    | --?(lineinfo|generate-line-info|use_fast_math|expt-[a-z-]+|extended-lambda|restrict)
    | --?(extra-device-vectorization|res-usage|resource-usage|allow-unsupported-compiler)
    | --?(maxrregcount|ftz|fmad|prec-div|prec-sqrt|threads|t|diag-suppress)(=\S+|\d+)?
    | -f(PIC|fast-math|unroll-loops|openmp|no-strict-aliasing) | -m(arch|tune)=\S+"""
)
# torch:: has its own of these. They are at::'s, except that the functions also set requires_grad.
_SAME_IN_AT = re.compile(
    r"Tensor|DeviceType|MemoryFormat|arange|empty_strided"
    r"|(empty|zeros|ones|full|rand(n|int)?)(_like)?"
)
_NONE: frozenset[str] = frozenset()
_TORCH = {"torch", "at", "c10"}


@dataclass(frozen=True)
class _Headers:
    names: Names
    words: frozenset[str]


class Judge:
    def __init__(self, unit: Unit, cache: Cache) -> None:
        self._unit, self._cache = unit, cache
        self._flags = _unwrapped(without_targets(unit.own_flags))
        self._used = names.words(unit.code)

    def allows(self, stand_in: StandIn) -> bool:
        if not all(map(_HARMLESS.fullmatch, self._flags)) or "requires_grad" in self._used:
            return False
        real, small = self._real.names, self._read(stand_in).names
        defined = {match[1] for flag in self._flags if (match := re.match(r"-D(\w+)", flag))}
        # The source may open a namespace, or use one, and so meet its names as well.
        opened = set(re.findall(r"\bnamespace\s+(?:::)?(\w+)", self._unit.code))
        opened |= _TORCH if opened & _TORCH else set()
        qualified = set(re.findall(r"\btorch\s*::\s*(\w+)", self._unit.code))
        wrapped = real.scopes.get("torch", _NONE) - small.scopes.get("torch", _NONE)
        return not (
            defined & (self._real.words | real.macros)
            or self._used & (real.macros ^ small.macros)
            or self._own_globals & (real.scopes[GLOBAL] - small.scopes[GLOBAL])
            or self._used & (real.within(opened) - small.within(opened))
            or self._used & (small.within(small.scopes) - real.within(real.scopes))
            or any(not _SAME_IN_AT.fullmatch(name) for name in qualified & wrapped)
        )

    @cached_property
    def _own_globals(self) -> frozenset[str]:
        own = names.scan(self._unit.code)
        declared = own.within(own.scopes)
        is_unclear = not own.balanced or declared & own.macros  # a macro may declare anything
        return self._used if is_unclear else declared

    @cached_property
    def _real(self) -> _Headers:
        return self._read(None)

    def _read(self, stand_in: StandIn | None) -> _Headers:
        """What the source's #include lines bring. Read once for each set of them."""
        unit, lines = self._unit, included(self._unit)
        # Without what changes from build to build. `allows` sees to the macros.
        dropped = {flag for flag in self._flags if flag.startswith(("-D", "-O"))}
        command = [
            word
            for word in without_targets(unit.command)
            if word.removeprefix("-Xcompiler=") not in dropped and "EXTENSION_NAME" not in word
        ]
        command += [stand_in.install(unit)] if stand_in else []
        key = self._cache.key(unit, command, "names", lines, unit.source.suffix, stand_in)
        (macros, scopes), text = self._cache.get_or_make(key, lambda: _scan(unit, command, lines))
        found = Names(frozenset(macros), {path: frozenset(each) for path, each in scopes.items()})
        return _Headers(found, frozenset(text.decode().split()))


def _scan(unit: Unit, command: Sequence[str], lines: str) -> tuple[Made, list[Path]]:
    probe = unit.folder / f"{unit.source.name}.probe.d" / f"probe{unit.source.suffix}"
    probe.parent.mkdir(exist_ok=True)
    probe.write_text(lines)
    output, listing = probe.with_suffix(".ii"), probe.with_suffix(".d")
    is_nvcc = any("nvcc" in Path(word).name for word in command[:2])
    asked = ["-dD", "-MD", "-MF", str(listing)]
    asked = [f'-Xcompiler="{word}"' for word in asked] if is_nvcc else asked
    run(
        [*command, f"-I{unit.source.parent}", "-E", *asked, str(probe), "-o", str(output)],
        unit.folder,
    )
    text = output.read_text(errors="replace")
    found = names.scan(text)
    notes = list(found.macros), {path: list(each) for path, each in found.scopes.items()}
    distinct = "\n".join(set(names.without_directives(text).split("\n")))
    vocabulary = " ".join(names.words(distinct)).encode()
    inputs = [path for path in listed_inputs([listing], unit.folder) if path != probe]
    return (notes, vocabulary), inputs


def _unwrapped(flags: Sequence[str]) -> list[str]:
    """Each option as one word, with those that nvcc passes to the host compiler taken out."""
    text = re.sub(r"(?:-Xptxas|--ptxas-options)[= ]\S+", "", " ".join(flags))
    text = re.sub(
        r"(?:-Xcompiler|--compiler-options)[= ](\S+)", lambda m: m[1].replace(",", " "), text
    )
    return re.sub(r" (?=[^- ])", "=", text).split()
