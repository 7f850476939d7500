"""The cache's files. Each entry is one file, written atomically and evictable at any time."""

import contextlib
import json
import os
import re
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from popcorn_kit.base.files import write_atomically
from popcorn_kit.base.paths import cache_folder, cache_limit_bytes

_ENTRY_FILE = re.compile(r"(\.)?[0-9a-f]{64}\.entry(?:\.\d+)?")
_ABANDONED_SECONDS = 600


class ObjectStore:
    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self._folder, self._limit_bytes = folder, limit_bytes

    @contextlib.contextmanager
    def lock(self, key: str, waits: bool = True) -> Iterator[None]:
        """The lock to hold while making an entry. It is released if its holder dies."""
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(FileLock(self._folder / "locks" / key[:3], blocking=waits))
            except Timeout:
                raise
            except OSError:  # it only saves work, so a full or read-only disk must not fail a build
                pass
            yield

    def is_locked(self, key: str) -> bool:
        with contextlib.suppress(Timeout), self.lock(key, waits=False):
            return False
        return True

    def get(self, key: str) -> tuple[Any, bytes] | None:
        path = self._folder / f"{key}.entry"
        try:
            # zlib's checksum turns a file that a power cut has damaged into a miss.
            metadata, _, content = zlib.decompress(path.read_bytes()).partition(b"\n")
        except (OSError, zlib.error):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return json.loads(metadata), content

    def put(self, key: str, metadata: object, content: bytes = b"") -> None:
        packed = zlib.compress(json.dumps(metadata).encode() + b"\n" + content, level=1)
        with contextlib.suppress(OSError):  # a full disk must not fail this build
            write_atomically(self._folder / f"{key}.entry", packed)
            if content:  # a bare note is not worth a look at every entry
                self._trim()

    def _trim(self) -> None:
        """Evict the least recently used entries beyond the limit, and abandoned temporary files."""
        entries = []
        for path in self._folder.iterdir():
            if match := _ENTRY_FILE.fullmatch(path.name):
                with contextlib.suppress(FileNotFoundError):
                    status = path.stat()
                    if not match[1]:
                        entries.append((status.st_mtime_ns, status.st_size, path))
                    elif time.time() - status.st_mtime > _ABANDONED_SECONDS:
                        path.unlink()  # a temporary file whose writer was killed
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self._limit_bytes:
                path.unlink(missing_ok=True)


def build_store() -> ObjectStore:
    """The store that builds and the emulator's translations share, under one size limit."""
    return ObjectStore(cache_folder() / "objects", cache_limit_bytes())
