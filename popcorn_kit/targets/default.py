"""The workspace's default target."""

from popcorn_kit.base.files import write_atomically
from popcorn_kit.base.paths import make_state_folder, state_folder
from popcorn_kit.errors import KitError
from popcorn_kit.targets.addresses import parse_target

_FILE = "target"


def has_default_target() -> bool:
    return (state_folder() / _FILE).exists()


def default_target() -> str | None:
    file = state_folder() / _FILE
    target = file.read_text("utf-8-sig", "replace").strip() if file.exists() else ""
    try:
        return target if target and parse_target(target) else None
    except KitError as error:
        raise KitError(f"{error} It is in {file}, which `pk target` sets.") from None


def set_default_target(target: str) -> None:
    if parse_target(target):
        write_atomically(make_state_folder() / _FILE, f"{target.strip()}\n".encode())
    else:
        (state_folder() / _FILE).unlink(missing_ok=True)
