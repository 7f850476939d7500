"""Where the kit's data, state and builds live."""

import os
import re
import shutil
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from popcorn_kit.errors import KitError, LinkError

PACKAGE = Path(__file__).resolve().parents[1]
STATE_NAME = ".popcorn-kit"


def data_folder(name: str) -> Path:
    """The `problems` or `templates` folder: in the package in a wheel, beside it in a checkout."""
    packaged = PACKAGE / "data" / name
    return packaged if packaged.is_dir() else PACKAGE.parent / name


def python_running(module: str, *flags: str) -> list[str]:
    """The command that calls `main` of one of the kit's modules, installed or not."""
    code = f"import sys; sys.path[:0] = {{{str(PACKAGE.parent)!r}}} - set(sys.path); "
    code += f"from {module} import main; main()"
    return [sys.executable, "-P", *flags, "-c", code]


def state_folder() -> Path:
    """The nearest state folder in or above the working folder, or else a new one in it.

    As in git, another user's folder is ignored: it names code to run and machines to run it on.
    """
    if chosen := os.environ.get("POPCORN_KIT_HOME"):
        return Path(chosen)
    for level in range(len(Path.cwd().parts)):
        folder = Path(*[os.pardir] * level, STATE_NAME)
        with suppress(OSError):
            if folder.is_dir() and (level == 0 or folder.stat().st_uid == os.getuid()):
                return folder
    return Path(STATE_NAME)


def state_path(*names: str) -> Path:
    """A path in the state folder. No part may be a link, since a clone could point it anywhere."""
    path = state_folder()
    if path.is_symlink() and not os.environ.get("POPCORN_KIT_HOME"):
        remedy = "Remove it, or name the state folder in POPCORN_KIT_HOME"
        raise LinkError(path, remedy)
    for name in names:
        if (path := path / name).is_symlink():
            raise LinkError(path, "Remove it, or move the real one into its place")
    return path


def make_state_path(*names: str) -> Path:
    """Like `state_path`, but first create the state folder if it is missing."""
    folder = state_path()
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        (folder / ".gitignore").write_text("*\n")  # it often lies in the user's repository
    return state_path(*names)


def cache_folder() -> Path:
    return Path(os.environ.get("POPCORN_KIT_CACHE") or user_cache_path("popcorn-kit")).absolute()


def cache_limit_bytes() -> int:
    return _limit_bytes("POPCORN_KIT_CACHE_MB", "1000")


def kept_limit_bytes() -> int:
    """For the inputs and results that are kept between runs."""
    return _limit_bytes("POPCORN_KIT_KEPT_MB", "20000")


def _limit_bytes(variable: str, default: str) -> int:
    megabytes = os.environ.get(variable) or default
    if not re.fullmatch(r"[0-9]{1,9}", megabytes.strip()):
        raise KitError(f"{variable} must be a whole number, not {megabytes!r}.")
    return int(megabytes) * 10**6


def program() -> list[str]:
    """The shortest command that starts the kit, which `make check` runs without installing."""
    script = Path(sysconfig.get_path("scripts"), "pk")
    if not script.exists():
        return [sys.executable, "-m", "popcorn_kit"]
    return ["pk"] if shutil.which("pk") == str(script) else [str(script)]
