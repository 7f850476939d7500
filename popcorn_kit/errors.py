"""The error for input that the caller must fix. A failing submission gives a finding instead."""

import errno
from pathlib import Path


class KitError(Exception):
    """The kit was given something it cannot use. The message names the remedy."""


class LinkError(OSError):
    """A path that the kit would write is a link. It is handled like any other failed write."""

    def __init__(self, path: Path, remedy: str) -> None:
        reason = f"it is a link to {path.readlink()}, which the kit does not follow. {remedy}"
        super().__init__(errno.ELOOP, reason, str(path))


def unusable(error: KitError | OSError) -> KitError:
    """The error as a KitError, so that an OSError is reported like any other bad input."""
    if isinstance(error, KitError):
        return error
    return KitError(f"Cannot use {error.filename or 'a file'}: {error.strerror or error}.")
