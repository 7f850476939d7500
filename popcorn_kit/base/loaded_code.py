"""Noticing that a long-lived process has imported code that is no longer what is on disk."""

import os
import sys
from contextlib import suppress

_INSTALLED = (".pth", ".dist-info", ".egg-info", ".egg-link")


class LoadedCode:
    """A snapshot of the modules imported so far, and of the packages that are installed."""

    def __init__(self) -> None:
        modules = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
        self._files = [file for each in modules if isinstance(file := each.get("__file__"), str)]
        self._names, self._folders = set(sys.modules), list(sys.path)
        self._then = self._now()

    @property
    def is_stale(self) -> bool:
        return self._now() != self._then

    def _now(self) -> list[object]:
        state: list[object] = []
        for file in self._files:
            with suppress(OSError):
                status = os.stat(file)  # noqa: PTH116 - Path is three times slower
                state.append((file, status.st_ctime_ns, status.st_size))
        for folder in self._folders:
            with suppress(OSError), os.scandir(folder) as entries:
                state.append({each.name for each in entries if self._matters(each.name)})
        return state

    def _matters(self, name: str) -> bool:
        """Whether a name on the import path installs a package, or can hide an imported one."""
        return name.endswith(_INSTALLED) or name.partition(".")[0] in self._names
