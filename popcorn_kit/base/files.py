"""Writing into a user's folders without losing anything."""

import os
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from popcorn_kit.errors import KitError, LinkError, unusable


def require_free(path: Path, force: bool, remedy: str = "Name another file with -o") -> None:
    """Raise KitError if `path` is a link or a folder, or if it exists and `force` is not set."""
    if path.is_symlink():
        raise unusable(LinkError(path, remedy))
    if path.is_dir():
        raise KitError(f"{path} is a folder. {remedy}.")
    if path.exists() and not force:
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
    write_together({path: content})


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Write all the files or none, so that a full disk or a Ctrl-C leaves no partial output."""
    drafts = {}
    with ExitStack() as undo:
        for path, content in contents.items():
            if path.is_symlink():  # it may have come with a clone, and point anywhere
                raise LinkError(path, "Remove it")
            for folder in reversed([each for each in path.parents if not each.exists()]):
                folder.mkdir(exist_ok=True)
                undo.callback(_remove_if_empty, folder)
            drafts[path] = draft = path.with_name(f".{path.name}.{os.getpid()}")
            undo.callback(_remove_draft, draft)
            try:
                draft.unlink(missing_ok=True)  # the draft's name can be a link too
                draft.write_bytes(content)
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(path)) from None
            with suppress(FileNotFoundError):
                shutil.copymode(path, draft)
        for path, draft in drafts.items():
            draft.replace(path)
        undo.pop_all()


def _remove_draft(draft: Path) -> None:
    with suppress(OSError):
        draft.unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
