"""The error that is the caller's to mend. A submission's failure is a finding, not an error."""


class KitError(Exception):
    """The kit was given something it cannot use. The message names the remedy."""


def unusable(error: KitError | OSError) -> KitError:
    if isinstance(error, KitError):
        return error
    return KitError(f"Cannot use {error.filename or 'a file'}: {error.strerror or error}.")
