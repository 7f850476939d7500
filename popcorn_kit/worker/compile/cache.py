"""What was made from sources, kept for as long as everything that went into it is unchanged."""

import contextlib
import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from popcorn_kit.base.hashing import hash_of
from popcorn_kit.worker.compile.store import ObjectStore
from popcorn_kit.worker.compile.units import CommandError, Unit, run

# To be raised whenever an entry's meaning changes, or a shortcut's conditions become stricter.
_FORMAT = 2
_VARIABLES = (
    *("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CUDAFE_FLAGS", "PTXAS_FLAGS"),
    *("CPATH", "CPLUS_INCLUDE_PATH", "GCC_EXEC_PREFIX", "COMPILER_PATH"),
)
# A file's time stamp can be one tick of the kernel's clock behind.
_TICK_NS = 20_000_000
_DEPTH = 5  # of the name in an #include line
Made = tuple[Any, bytes]


class Cache:
    """For one extension. Its folder and the worker's are new on every run, so keys omit both."""

    def __init__(
        self, store: ObjectStore, own_folders: Sequence[Path], sm: int, torch: str
    ) -> None:
        self._store, self._sm, self._torch = store, sm, torch
        self._aliases = {str(folder): f"<{n}>" for n, folder in enumerate(own_folders)}

    def key(self, unit: Unit, command: Sequence[str], *rest: object) -> str:
        words = list(map(self._portable, command))
        named = re.findall(
            r"(?:(?<![^ ,=])@|(?:--options-file|-optf)[ =])([^ ,]+)", " ".join(command)
        )
        option_files = [_digest(str(unit.folder / name)) for name in named]
        variables = [os.environ.get(name) for name in _VARIABLES]
        native = (self._sm, os.uname().nodename) if "native" in " ".join(words) else None
        toolchain = self._torch, _toolchain(command)
        return hash_of(_FORMAT, words, option_files, variables, native, toolchain, *rest)

    def get(self, key: str) -> Made | None:
        if found := self._store.get(key):
            (digests, notes), content = found
            if all(_is_as_before(self._local(name), digest) for name, digest in digests.items()):
                return notes, content
        return None

    def get_or_make(
        self, unit: Unit, key: str, make: Callable[[], tuple[Made, Iterable[Path]]]
    ) -> Made:
        """`make` also names the files that it read."""
        with self._store.turn(key):
            if found := self.get(key):
                return found
            started = time.time_ns() - _TICK_NS
            (notes, content), inputs = make()
            paths = {self._portable(str(path)): str(path) for path in inputs}
            digests = {name: _digest(path) for name, path in paths.items()}
            # A header that was saved during the build may not be the one that was compiled.
            outside = [path for name, path in paths.items() if name == path]
            if all(digests.values()) and not any(_changed_since(p, started) for p in outside):
                absent = map(self._portable, _hiding_places(unit.folders("-I"), paths.values()))
                self._store.put(key, (digests | dict.fromkeys(absent), notes), content)
            return notes, content

    def _portable(self, text: str) -> str:
        for folder, alias in self._aliases.items():
            text = text.replace(folder, alias)
        return text

    def _local(self, name: str) -> str:
        for folder, alias in self._aliases.items():
            name = name.replace(alias, folder)
        return name


def _digest(path: str) -> str | None:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:24]
    except OSError:
        return None


def _changed_since(path: str, moment_ns: int) -> bool:
    try:
        return Path(path).stat().st_ctime_ns >= moment_ns
    except OSError:
        return True


def _is_as_before(path: str, digest: str | None) -> bool:
    return _digest(path) == digest if digest else not Path(path).exists()


def _hiding_places(folders: Sequence[Path], headers: Iterable[str]) -> set[str]:
    """What does not exist yet, and could hide one of the headers if it did."""
    tails = {Path(header).parts[-n:] for header in headers if folders for n in range(1, _DEPTH + 1)}
    places = set()
    for folder in folders:
        for tail in tails:
            steps = (folder.joinpath(*tail[:n]) for n in range(len(tail) + 1))
            places.add(next((str(step) for step in steps if not step.exists()), ""))
    return places - {""}


def _toolchain(command: Sequence[str]) -> list[object]:
    """The compiler, and the host compiler that nvcc would call."""
    named = [after for word, after in pairwise(command) if word == "-ccbin"]
    programs = [word for word in command[:2] if not word.startswith("-")]
    return [_identity(shutil.which(name)) for name in (*programs, *(named or ["gcc"]))]


@cache
def _identity(program: str | None) -> object:
    if program is None:
        return None
    status, version = Path(program).stat(), None
    with contextlib.suppress(CommandError):  # a wrapper script stays the same across upgrades
        version = run([program, "--version"], Path("/"))
    return str(Path(program).resolve()), status.st_size, status.st_mtime_ns, version
