"""The build cache. An entry is valid while everything that went into it is unchanged."""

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
from popcorn_kit.base.object_store import ObjectStore
from popcorn_kit.worker.compile.units import CommandError, Unit, run

# Increment this whenever an entry's meaning changes, or a shortcut's conditions become stricter.
_FORMAT = 4
_COMPILER_VARIABLES = (
    *("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CUDAFE_FLAGS", "PTXAS_FLAGS"),
    *("CPATH", "CPLUS_INCLUDE_PATH", "GCC_EXEC_PREFIX", "COMPILER_PATH"),
)
_DEFINING = ("-D", "--define-macro")
_DEFINITION = re.compile(rf"(?<![^=,])(?:{'|'.join(_DEFINING)})")
# A file's time stamp can be one tick of the OS clock behind.
_TICK_NS = 20_000_000
_SETTLED_NS = 60 * 10**9  # after this, any change shows in the time stamp, on any file system
_INCLUDE_DEPTH = 5  # the most path components that are considered in an #include name
Entry = tuple[Any, bytes]  # metadata that fits JSON, and content


class Cache:
    """The cache for one extension. Keys omit its build and run folders, which change every run."""

    def __init__(
        self, store: ObjectStore, own_folders: Sequence[Path], sm: int, torch_version: str
    ) -> None:
        self._store, self._sm, self._torch_version = store, sm, torch_version
        self._aliases = {str(folder): f"<{n}>" for n, folder in enumerate(own_folders)}

    def key(self, unit: Unit, command: Sequence[str], *rest: object) -> str:
        """Hash the command, its option files, the environment, the toolchain and `rest`."""
        # A path in a macro may be opened by the code, which an earlier run's would not serve.
        words = [
            word if _DEFINITION.search(word) or before in _DEFINING else self.with_aliases(word)
            for before, word in pairwise(("", *command))
        ]
        named = re.findall(
            r"(?:(?<![^ ,=])@|(?:--options-file|-optf)[ =])([^ ,]+)", " ".join(command)
        )
        option_files = [_digest(str(unit.folder / name)) for name in named]
        variables = [os.environ.get(name) for name in _COMPILER_VARIABLES]
        native = (self._sm, os.uname().nodename) if "native" in " ".join(words) else None
        toolchain = self._torch_version, _toolchain(command)
        return hash_of(_FORMAT, words, option_files, variables, native, toolchain, *rest)

    def get(self, key: str) -> Entry | None:
        """The entry, if it exists and none of the files that it depends on has changed."""
        if found := self._store.get(key):
            (digests, metadata), content = found
            if all(
                _is_unchanged(self._without_aliases(name), digest)
                for name, digest in digests.items()
            ):
                return metadata, content
        return None

    def put(self, key: str, entry: Entry) -> None:
        """Store an entry that depends on nothing but its key."""
        self._store.put(key, ({}, entry[0]), entry[1])

    def get_or_make(
        self, unit: Unit, key: str, make: Callable[[], tuple[Entry, Iterable[Path]]]
    ) -> Entry:
        """Return the entry, making it on a miss. `make` also returns the files that it read."""
        with self._store.lock(key):
            if found := self.get(key):
                return found
            started = time.time_ns()
            (metadata, content), inputs = make()
            paths = {self.with_aliases(str(path)): str(path) for path in inputs}
            digests = {name: _digest(path) for name, path in paths.items()}
            # A header that was saved during the build may not be the one that was compiled.
            # The file itself may write one just before its build, or during a build ahead.
            has_changed = any(
                _changed_since(path, started - _TICK_NS if name == path else started)
                for name, path in paths.items()
                if not path.startswith(f"{unit.folder}/")
            )
            if all(digests.values()) and not has_changed:
                absent = map(
                    self.with_aliases, _shadowing_paths(unit.folders("-I"), paths.values())
                )
                self._store.put(key, (digests | dict.fromkeys(absent), metadata), content)
            return metadata, content

    def with_aliases(self, text: str) -> str:
        for folder, alias in self._aliases.items():
            text = text.replace(folder, alias)
        return text

    def _without_aliases(self, name: str) -> str:
        for folder, alias in self._aliases.items():
            name = name.replace(alias, folder)
        return name


def _digest(path: str) -> str | None:
    """A build asks several times about each of torch's thousands of headers."""
    try:
        status = os.stat(path)  # noqa: PTH116 - Path is three times slower
        is_settled = status.st_ctime_ns < time.time_ns() - _SETTLED_NS
        read = _digest_of if is_settled else _digest_of.__wrapped__
        return read(path, (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns))
    except OSError:
        return None


@cache
def _digest_of(path: str, version: object) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:24]


def _changed_since(path: str, moment_ns: int) -> bool:
    try:
        return Path(path).stat().st_ctime_ns >= moment_ns
    except OSError:
        return True


def _is_unchanged(path: str, digest: str | None) -> bool:
    """Whether the file still has this digest or, for None, still does not exist."""
    return _digest(path) == digest if digest else not Path(path).exists()


def _shadowing_paths(folders: Sequence[Path], headers: Iterable[str]) -> set[str]:
    """The missing paths in the include folders that could shadow a header if they appeared."""
    tails = {
        Path(header).parts[-n:]
        for header in headers
        if folders
        for n in range(1, _INCLUDE_DEPTH + 1)
    }
    places = set()
    for folder in folders:
        for tail in tails:
            steps = (folder.joinpath(*tail[:n]) for n in range(len(tail) + 1))
            places.add(next((str(step) for step in steps if not step.exists()), ""))
    return places - {""}


def _toolchain(command: Sequence[str]) -> list[object]:
    """Identify the compiler, and the host compiler that nvcc would call."""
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
