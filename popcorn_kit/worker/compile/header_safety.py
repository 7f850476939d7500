"""Whether a source means the same with a header stub as with torch's real headers.

If a stub lacks something, the build fails and the ordinary build takes over. The danger is the
reverse: a source that builds only because a header that it collides with was left out.
"""

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from popcorn_kit.base.cuda.gpus import without_targets
from popcorn_kit.worker.compile import cpp_names
from popcorn_kit.worker.compile.cache import Cache, Entry
from popcorn_kit.worker.compile.cpp_names import GLOBAL, Names
from popcorn_kit.worker.compile.header_stubs import HeaderStub, preamble
from popcorn_kit.worker.compile.units import CommandError, Unit, listed_inputs, run

# Flags under which torch's headers compile as they do without them.
_HARMLESS_FLAG = re.compile(
    r"""(?x) -O\w* | -[gGw] | -[IlL].+ | -W(?!error)\S+ | --?std=c\+\+(17|20)
    | -D(?!TORCH|AT_|C10|USE_|_GLIBCXX)\w+(=.*)? | -U__CUDA_NO_\w+
    | --?(lineinfo|generate-line-info|use_fast_math|expt-[a-z-]+|extended-lambda|restrict)
    | --?(extra-device-vectorization|res-usage|resource-usage|allow-unsupported-compiler)
    | --?(maxrregcount|ftz|fmad|prec-div|prec-sqrt|threads|t|diag-suppress|rdc)(=\S+|\d+)?
    | --relocatable-device-code=\w+ | -ftemplate-\S+
    | -f(PIC|fast-math|unroll-loops|openmp|no-strict-aliasing) | -m(arch|tune)=\S+"""
)
# torch:: redeclares these names of at::. They differ only in that the functions set requires_grad.
_SAME_IN_AT = re.compile(
    r"Tensor|DeviceType|MemoryFormat|arange|empty_strided"
    r"|(empty|zeros|ones|full|rand(n|int)?)(_like)?"
)
_DEPENDS_ON_HEADERS = {"requires_grad", "__COUNTER__"}
_TORCH_NAMESPACES = {"torch", "at", "c10"}


@dataclass(frozen=True)
class _Headers:
    """The names that a set of headers declares, and every identifier that occurs in them."""

    names: Names
    identifiers: frozenset[str]


class HeaderSafety:
    def __init__(self, unit: Unit, cache: Cache) -> None:
        self._unit, self._cache = unit, cache
        early_macros = re.findall(r"#\s*define\s+(\w+)", preamble(unit) or "")
        self._flags = [*_unwrapped(unit.own_flags), *(f"-D{name}" for name in early_macros)]
        self._used = cpp_names.identifiers(unit.code)

    def allows(self, stub: HeaderStub) -> bool:
        """Whether the stub is safe: the flags are harmless, and no name in the source clashes."""
        if not all(map(_HARMLESS_FLAG.fullmatch, self._flags)) or self._used & _DEPENDS_ON_HEADERS:
            return False
        try:
            return not any(self._clashes(self._real.names, self._read(stub).names))
        except CommandError:  # an #include that the source's #if skips may not exist
            return False

    def explains(self, error: str, stub: HeaderStub) -> bool:
        """Whether the error names something that only the real headers have."""
        quoted = re.findall(r"[\"'\u2018](?:\w+::)*(\w+)[\"'\u2019]", error)
        hidden = self._real.names.everything - self._read(stub).names.everything
        return not hidden.isdisjoint(quoted)

    def _clashes(self, real: Names, stubbed: Names) -> Iterator[Set[str]]:
        """For each way that the source can use a name, those names on which the headers differ."""

        def hidden(*scopes: str) -> frozenset[str]:
            return real.of(*scopes) - stubbed.of(*scopes)

        def names_after(pattern: str) -> set[str]:
            return set(re.findall(rf"{pattern}\s*(\w+)", self._unit.code))

        defined = {match[1] for flag in self._flags if (match := re.match(r"-D(\w+)", flag))}
        yield defined & (self._real.identifiers | real.macros)
        yield self._used & (real.macros ^ stubbed.macros)
        yield self._used & (stubbed.everything - real.everything)
        opened = names_after(r"\bnamespace\s+(?:::)?")
        opened |= _TORCH_NAMESPACES if opened & _TORCH_NAMESPACES else set()
        yield self._used & (real.within(opened) - stubbed.within(opened))
        yield (self._own_globals - (opened & real.scopes.keys())) & hidden(GLOBAL)
        # Argument-dependent lookup also searches the namespaces of the arguments' types.
        searched = [*(_TORCH_NAMESPACES if "at" in stubbed.scopes else ()), *({"std"} & self._used)]
        # It does not happen for a local lambda, and with the stub nothing else has that name.
        lambdas = set(re.findall(r"\bauto\s+(\w+)\s*=\s*\[", self._unit.code))
        lambdas -= self._used if "friend" in self._used else self._own_globals | stubbed.everything
        calls = cpp_names.unqualified_calls(self._unit.code) - lambdas
        yield {f"{name}()" for name in calls} & hidden(*searched)
        # A function that both declare may still have more overloads in one, as `ceil` has.
        for names, scopes in (
            (calls, (GLOBAL, *searched, *opened)),
            (names_after(r"(?<![\w>])::"), (GLOBAL,)),
            (names_after(r"\bstd\s*::"), ("std",)),
            (names_after(r"\b(?:torch|at|c10)\s*::"), ("at", "c10")),
        ):
            yield {
                name
                for name in names
                if real.overload_count(name, *scopes) != stubbed.overload_count(name, *scopes)
            }
        yield names_after(r"\b(?:torch|at|c10)\s*::") & hidden(*_TORCH_NAMESPACES)
        yield {
            n
            for n in names_after(r"\btorch\s*::") & hidden("torch")
            if not _SAME_IN_AT.fullmatch(n)
        }

    @cached_property
    def _own_globals(self) -> frozenset[str]:
        own = cpp_names.scan(self._unit.code)
        # A macro may declare anything.
        is_unclear = not own.balanced or own.everything & own.macros
        return self._used if is_unclear else own.everything

    @cached_property
    def _real(self) -> _Headers:
        return self._read(None)

    def _read(self, stub: HeaderStub | None) -> _Headers:
        """Scan the source's includes, with the stub or the real headers. The result is cached."""
        unit, lines = self._unit, "\n".join([*cpp_names.includes(self._unit.code), ""])
        # Leave out the flags that change from build to build. `allows` checks the -D macros.
        dropped = {flag for flag in self._flags if flag.startswith(("-D", "-O"))}
        command = [
            word
            for word in _joined(unit.command)
            if word.removeprefix("-Xcompiler=") not in dropped and "EXTENSION_NAME" not in word
        ]
        command += [stub.install(unit)] if stub else []
        key = self._cache.key(unit, command, "names and overloads", lines, unit.source.suffix, stub)
        (macros, scopes, overloads), text = self._cache.get_or_make(
            unit, key, lambda: _scan(unit, command, lines)
        )
        scopes = {path: frozenset(each) for path, each in scopes.items()}
        found = Names(frozenset(macros), scopes, overloads)
        return _Headers(found, frozenset(text.decode().split()))


def _scan(unit: Unit, command: Sequence[str], lines: str) -> tuple[Entry, list[Path]]:
    """Preprocess the #include `lines`. Return their names as a cache entry, and the files read."""
    probe = unit.folder / f"{unit.source.name}.probe.d" / f"probe{unit.source.suffix}"
    probe.parent.mkdir(exist_ok=True)
    probe.write_text(lines)
    output, depfile = probe.with_suffix(".ii"), probe.with_suffix(".d")
    is_nvcc = any("nvcc" in Path(word).name for word in command[:2])
    options = ["-dD", "-MD", "-MF", str(depfile)]
    options = [f'-Xcompiler="{word}"' for word in options] if is_nvcc else options
    run(
        [*command, f"-I{unit.source.parent}", "-E", *options, str(probe), "-o", str(output)],
        unit.folder,
    )
    text = output.read_text(errors="replace")
    found = cpp_names.scan(text)
    scopes = {path: list(each) for path, each in found.scopes.items()}
    metadata = list(found.macros), scopes, found.overloads
    distinct = "\n".join(set(cpp_names.without_directives(text).split("\n")))
    vocabulary = " ".join(cpp_names.identifiers(distinct)).encode()
    inputs = [path for path in listed_inputs([depfile], unit.folder) if path != probe]
    return (metadata, vocabulary), inputs


def _joined(flags: Sequence[str]) -> list[str]:
    """The flags without architectures, each -Xcompiler, -Xptxas and -D joined to its value."""
    text = "\0".join(without_targets(flags))
    text = re.sub(r"(?:-Xcompiler|--compiler-options)[=\0]", "-Xcompiler=", text)
    text = re.sub(r"(?:-Xptxas|--ptxas-options)[=\0]", "-Xptxas=", text)
    return re.sub(r"(?<![^\0])-D\0", "-D", text).split("\0")


def _unwrapped(flags: Sequence[str]) -> list[str]:
    """The flags that can affect the headers, one word each, with -Xcompiler unwrapped."""
    words = [
        part
        for word in _joined(flags)
        if not word.startswith("-Xptxas=")
        for part in (
            word.partition("=")[2].split(",") if word.startswith("-Xcompiler=") else [word]
        )
    ]
    return re.sub(r" (?=[^- ])", "=", " ".join(words)).split()
