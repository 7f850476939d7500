"""The workspace's default target."""

import os

from popcorn_kit.base import trust
from popcorn_kit.base.files import write_atomically
from popcorn_kit.base.paths import make_state_path, state_folder, state_path
from popcorn_kit.errors import KitError
from popcorn_kit.targets.addresses import parse_target

_FILE = "target"


def has_default_target() -> bool:
    return os.path.lexists(state_folder() / _FILE)


def stored_target() -> str | None:
    """The target that the state folder names, whether or not this user has chosen it."""
    target = _stored_text()
    try:
        return target if target and parse_target(target) else None
    except KitError as error:
        raise KitError(f"{error} It is in {state_path(_FILE)}, which `pk target` sets.") from None


def default_target() -> str | None:
    if target := stored_target():
        otherwise = "`--on local` ignores it, and `pk target local` clears it."
        trust.require_chosen("target", target, "names the target", ["target", target], otherwise)
    return target


def set_default_target(target: str) -> None:
    target = target.strip()
    is_remote = parse_target(target) is not None
    if before := _stored_text():
        trust.forget("target", before)
    if is_remote:
        trust.choose("target", target)
        write_atomically(make_state_path(_FILE), f"{target}\n".encode())
    elif has_default_target():
        state_path(_FILE).unlink()


def _stored_text() -> str:
    if not has_default_target():
        return ""
    return state_path(_FILE).read_bytes().decode("utf-8-sig", "replace").strip()
