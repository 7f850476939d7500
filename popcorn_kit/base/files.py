"""Writing into a user's folders without losing anything."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from popcorn_kit.errors import KitError


def require_free(path: Path, force: bool, remedy: str = "Name another file with -o") -> None:
    """Raise KitError if `path` is a folder, or if it exists and `force` is not set."""
    if path.is_dir():
        raise KitError(f"{path} is a folder. {remedy}.")
    if os.path.lexists(path) and not force:
        raise KitError(f"{path} already exists. {remedy}, or pass --force.")


def require_writable(path: Path, force: bool, remedy: str) -> None:
    require_free(path, force, remedy)
    folder = next(each for each in path.absolute().parents if each.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise KitError(f"Cannot write {path} under {folder}. {remedy}.")


def require_python_name(path: Path) -> None:
    if path.suffix != ".py":
        raise KitError(f"The server takes a .py file, not {path.name!r}. Name one with -o.")


def write_atomically(path: Path, content: bytes) -> None:
    """Write atomically, so that a full disk or a kill leaves no half-written file."""
    path = path.resolve() if path.is_symlink() else path
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        temporary.write_bytes(content)
        with suppress(FileNotFoundError):
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
