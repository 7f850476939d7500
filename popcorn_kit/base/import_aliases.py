"""Importing a module under a second name."""

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType


class ImportAliases:
    """A finder for `sys.meta_path`. Both names give one module object, so no class exists twice."""

    def __init__(self, package: str, aliases: Mapping[str, str]) -> None:
        """`aliases` maps a name directly under `package` to the module's real path under it."""
        self._package, self._aliases = package, aliases

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        match name.split("."):
            case [self._package, alias, *submodules] if alias in self._aliases:
                real = ".".join([self._package, self._aliases[alias], *submodules])
                if find_spec(real):
                    return ModuleSpec(name, self, loader_state=real)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """Returning None makes Python create a placeholder, which `exec_module` replaces."""

    def exec_module(self, placeholder: ModuleType) -> None:
        assert placeholder.__spec__ is not None
        sys.modules[placeholder.__name__] = import_module(placeholder.__spec__.loader_state)
