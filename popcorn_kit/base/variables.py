"""Environment variables that choose a server or an account."""

import os

from popcorn_kit.errors import KitError


def refuse_empty(*names: str) -> None:
    """Raise if one of these variables is set but empty.

    That is usually a script's `NAME=$TYPO`, and the default would be the wrong server or account.
    """
    for name in names:
        if name in os.environ and not os.environ[name].strip():
            raise KitError(f"{name} is set but empty. Give it a value, or unset it.")
