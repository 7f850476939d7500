"""The targets and problems that this user trusts in a workspace.

A state folder may have come with a clone, so what it names counts only once the user has chosen it.
The choices are kept in the user's config folder, by the state folder's path.
"""

import json
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

from platformdirs import user_config_path

from popcorn_kit.base.files import write_atomically
from popcorn_kit.base.hashing import hash_of
from popcorn_kit.base.paths import program, state_path
from popcorn_kit.errors import KitError

Kind = Literal["target", "problems", "download"]
_ask: Callable[[str], bool] = lambda question: False  # noqa: E731


class UnconfirmedError(KitError):
    """The state folder names something that this user has not chosen."""


def ask_with(ask: Callable[[str], bool]) -> None:
    """Let `require_chosen` put a yes-or-no question to the user. A library must not ask."""
    global _ask
    _ask = ask


def is_chosen(kind: Kind, value: str) -> bool:
    return _record(kind, value).is_file()


def choose(kind: Kind, value: str) -> None:
    # Only the file's name counts. Its content is for a person who wants to review the choices.
    content = {"state_folder": str(state_path().resolve()), kind: value}
    write_atomically(_record(kind, value), f"{json.dumps(content)}\n".encode())


def forget(kind: Kind, value: str) -> None:
    _record(kind, value).unlink(missing_ok=True)


def require_chosen(
    kind: Kind, value: str, effect: str, confirm: Iterable[str], otherwise: str
) -> None:
    """Ask about a value that is not chosen yet. `confirm` is the `pk` command that chooses it."""
    if is_chosen(kind, value):
        return
    statement = f"{state_path()} {effect} {value!r}, which you have not chosen in this workspace."
    if not _ask(f"{statement} Do you trust it?"):
        command = shlex.join([*program(), *confirm])
        raise UnconfirmedError(f"{statement} {otherwise} If you trust it, run: {command}")
    choose(kind, value)


def _record(kind: Kind, value: str) -> Path:
    name = hash_of(str(state_path().resolve()), kind, value)
    return user_config_path("popcorn-kit") / "chosen" / f"{name}.json"
