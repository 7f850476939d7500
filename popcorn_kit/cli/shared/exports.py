"""The files that a command writes beside its output."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from popcorn_kit.base.files import require_free, require_writable, write_atomically
from popcorn_kit.cli.shared.console import err
from popcorn_kit.errors import KitError, unusable
from popcorn_kit.render.text import say

T = TypeVar("T")
_REMEDY = "Name another file"


class Exports(Generic[T]):
    """A command's export files. Their paths are checked up front, so a bad one wastes no run."""

    def __init__(
        self, formats: Sequence[tuple[Path | None, str, Callable[[T], str]]], force: bool
    ) -> None:
        """Each format is (its path or None, the required suffix, a function that renders it)."""
        self._force = force
        self._wanted = [(path, suffix, render) for path, suffix, render in formats if path]
        for path, suffix, _ in self._wanted:
            if path.suffix.lower() != suffix:
                raise KitError(f"{path} must end in {suffix}.")
            require_writable(path, force, _REMEDY)

    def write(self, data: T) -> list[str]:
        """Write the files. Errors are returned, not raised, so that the verdict is still shown."""
        errors = []
        for path, _, render in self._wanted:
            try:
                require_free(path, self._force, _REMEDY)
                write_atomically(path, render(data).encode())
                say(err, f"Wrote {path}.")
            except (KitError, OSError) as error:
                errors.append(str(unusable(error)))
        return errors
