"""Finding a compiled Triton kernel again after an edit above it has moved it.

Triton's key holds each function's first line, so a new line at the top of a file rebuilds all its
kernels. The kit computes the same key with those lines as 0, and notes what was built for it.
"""

import copy
import hashlib
import re
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from popcorn_kit.base.hashing import hash_of
from popcorn_kit.base.object_store import build_store

_FILE = re.compile(r'(?m)^\s*\.file\s+(\d+)\s+"(?:[^"]*/)?submission\.py"')
_PLACE = re.compile(r"(\.loc|inlined_at)(\s+)(\d+) (\d+)\b")


@dataclass
class _Twin:
    """A copy of a function at line 0. It is kept for as long as Triton keeps the function's key."""

    function: Any
    copy: Any
    key_when_copied: str
    callees: list["_Twin"] = field(default_factory=list)

    def with_callees(self, found: dict[int, Any]) -> dict[int, Any]:
        """Add to `found`, by id, the function and all that it calls."""
        if id(self.function) not in found:
            found[id(self.function)] = self.function
            for each in self.callees:
                each.with_callees(found)
        return found


class _Asked(threading.local):
    twins: list[_Twin] | None = None  # those used so far, while a key without lines is computed


_ASKED = _Asked()


def install(file: Path) -> None:
    """Let the functions in `file` give their keys without lines, when `Compilation` asks."""
    from triton.runtime.jit import JITCallable

    ordinary = JITCallable.cache_key.fget
    twins: dict[int, _Twin] = {}

    def cache_key(function: Any) -> Any:
        callers = _ASKED.twins
        if function.fn.__code__.co_filename != str(file):
            return ordinary(function)
        if callers is None:  # Triton's key has the first decorator's line, and its code the `def`'s
            return f"{ordinary(function)}-{_lines_of(function).start}"
        twin = twins.get(id(function))
        if twin is None or twin.key_when_copied != function.hash:
            twin = twins[id(function)] = _Twin(function, copy.copy(function), function.hash)
            vars(twin.copy).update(hash=None, starting_line_number=0, _hash_lock=threading.RLock())
        callers.append(twin)
        _ASKED.twins = twin.callees
        try:
            return ordinary(twin.copy)
        finally:
            _ASKED.twins = callers

    JITCallable.cache_key = property(cache_key)


def _lines_of(function: Any) -> range:
    """From its `def` to its end."""
    end = function.starting_line_number + len(function.raw_src)
    return range(end - function.src.count("\n"), end)


class Compilation:
    """One kernel with its specialisation and options: what `triton.compile` is asked for."""

    def __init__(self, source: Any, target: Any, options: dict[str, Any]) -> None:
        from triton._C.libtriton import get_cache_invalidating_env_vars
        from triton.compiler import make_backend
        from triton.runtime.cache import get_cache_key

        backend = make_backend(target)
        arguments = source, backend, backend.parse_options(dict(options))
        variables = get_cache_invalidating_env_vars()
        self._source = source
        self._hash = hashlib.sha256(get_cache_key(*arguments, variables).encode()).hexdigest()
        twins = _ASKED.twins = []
        try:
            self.key = hash_of("triton kernel", get_cache_key(*arguments, variables))
        finally:
            _ASKED.twins = None
        functions: dict[int, Any] = {}
        for twin in twins:
            twin.with_callees(functions)
        # The first line and the length of the kernel, and of each function that it calls.
        self._spans = [(lines.start, len(lines)) for lines in map(_lines_of, functions.values())]

    @property
    def is_cached(self) -> bool:
        """Whether Triton's cache has the kernel, as it is placed now."""
        return bool(self._files(self._hash))

    def note_built(self) -> None:
        build_store().put(self.key, (self._hash, self._spans))

    def built_elsewhere(self) -> Any:
        """The kernel as built at other lines, with today's lines in its PTX. None if it was not."""
        from triton.compiler import CompiledKernel

        if not (found := build_store().get(self.key)):
            return None
        old_hash, old_spans = found[0]
        if not (files := self._files(old_hash)) or len(old_spans) != len(self._spans):
            return None
        kernel = CompiledKernel(self._source, files, old_hash)
        ptx = kernel.asm.get("ptx")
        if ptx is None or "__assertfail" in ptx:  # an assertion's line is part of the code
            return None
        lines = {
            old + offset: new + offset
            for (old, length), (new, _) in zip(old_spans, self._spans, strict=True)
            for offset in range(length)
        }
        kernel.asm["ptx"] = _with_lines(ptx, lines)
        return kernel

    def _files(self, digest: str) -> dict[str, str] | None:
        from triton.runtime.cache import get_cache_manager

        name = f"{self._source.name[:150]}.json"
        files: dict[str, str] | None = get_cache_manager(digest).get_group(name)
        return files if files and name in files else None


def _with_lines(ptx: str, lines: dict[int, int]) -> str:
    own_files = set(_FILE.findall(ptx))

    def moved(place: re.Match[str]) -> str:
        word, space, file, line = place.groups()
        new = lines.get(int(line), line) if file in own_files else line
        return f"{word}{space}{file} {new}"

    return _PLACE.sub(moved, ptx)
