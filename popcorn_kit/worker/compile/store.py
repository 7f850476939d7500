"""The cache's files. Each entry is one file that appears whole, and may vanish at any time."""

import contextlib
import json
import os
import re
import time
import zlib
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from filelock import FileLock

from popcorn_kit.base.files import write_whole

_OURS = re.compile(r"(\.)?[0-9a-f]{64}\.entry(?:\.\d+)?")
_DRAFT_SECONDS = 600


class ObjectStore:
    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self._folder, self._limit_bytes = folder, limit_bytes

    def turn(self, key: str) -> AbstractContextManager[object]:
        """Held while an entry is made, so that others wait for it. It dies with its holder."""
        return FileLock(self._folder / "locks" / key[:3])

    def get(self, key: str) -> tuple[Any, bytes] | None:
        path = self._folder / f"{key}.entry"
        try:
            # zlib's checksum turns a file that a power cut has damaged into a miss.
            notes, _, content = zlib.decompress(path.read_bytes()).partition(b"\n")
        except (OSError, zlib.error):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return json.loads(notes), content

    def put(self, key: str, notes: object, content: bytes = b"") -> None:
        packed = zlib.compress(json.dumps(notes).encode() + b"\n" + content, level=1)
        with contextlib.suppress(OSError):  # a full disk costs the next build, not this one
            write_whole(self._folder / f"{key}.entry", packed)
            self._trim()

    def _trim(self) -> None:
        """The entries that were used longest ago go first."""
        entries = []
        for path in self._folder.iterdir():
            if ours := _OURS.fullmatch(path.name):
                with contextlib.suppress(FileNotFoundError):
                    status = path.stat()
                    if not ours[1]:
                        entries.append((status.st_mtime_ns, status.st_size, path))
                    elif time.time() - status.st_mtime > _DRAFT_SECONDS:  # its writer was killed
                        path.unlink()
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self._limit_bytes:
                path.unlink(missing_ok=True)
