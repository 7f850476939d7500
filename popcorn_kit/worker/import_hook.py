"""Acting on a module when it is first imported."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_ACTIONS: dict[str, list[Callable[[ModuleType], None]]] = defaultdict(list)
_CONTEXTS: dict[str, Callable[[], AbstractContextManager[object]]] = {}


def after_import(name: str, action: Callable[[ModuleType], None]) -> None:
    """Call `action` with the module once something else has imported it.

    Importing it here would hide a submission's missing import, which fails on the server.
    """
    if name in sys.modules:
        action(sys.modules[name])
    else:
        _ACTIONS[name].append(action)
        _install()


def around_import(name: str, context: Callable[[], AbstractContextManager[object]]) -> None:
    """Enter the context while the module is imported, if that has yet to happen."""
    _CONTEXTS[name] = context
    _install()


def _install() -> None:
    sys.meta_path[:] = [_FINDER, *(each for each in sys.meta_path if each is not _FINDER)]


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _ACTIONS or name in _CONTEXTS else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                with _CONTEXTS.get(name, nullcontext)():
                    execute(module)
                for action in _ACTIONS.get(name, ()):
                    action(module)

            vars(spec.loader)["exec_module"] = execute_and_act
        return spec


_FINDER = _Finder()
