"""The error for input that the caller must fix. A failing submission gives a finding instead."""


class KitError(Exception):
    """The kit was given something it cannot use. The message names the remedy."""


def unusable(error: KitError | OSError) -> KitError:
    """The error as a KitError, so that an OSError is reported like any other bad input."""
    if isinstance(error, KitError):
        return error
    return KitError(f"Cannot use {error.filename or 'a file'}: {error.strerror or error}.")
