"""The server's address and the user's id, both shared with popcorn-cli."""

import errno
import os
import re
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from popcorn_kit.base.variables import refuse_empty
from popcorn_kit.errors import KitError

DEFAULT_URL = "https://site--bot--dxfjds728w5v.code.run"
ID_PATTERN = r"[!-~]{1,200}"  # what an HTTP header can hold
_MAX_BYTES = 1 << 16
_REMEDY = "Fix it, or replace it with `pk login --force`."


def server_url() -> str:
    refuse_empty("POPCORN_API_URL")
    url = os.environ.get("POPCORN_API_URL", DEFAULT_URL).strip()
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    # The URL is printed and stored in the history, so it must not contain a password.
    if not is_usable or re.search(r"[\s?#@]", url):
        raise KitError(
            "POPCORN_API_URL must look like https://host[:port][/path]. Fix or unset it."
        )
    return url.rstrip("/")


def account_path() -> Path:
    refuse_empty("HOME")
    return Path.home() / ".popcorn.yaml"


def saved_id() -> str | None:
    config = _read_config()
    if "cli_id" not in config and "cli_id" in (str(key).lower() for key in config):
        raise KitError(f"The key cli_id in {account_path()} must be in lower case. {_REMEDY}")
    value = config.get("cli_id")
    if value in (None, ""):
        return None
    if not (isinstance(value, str) and re.fullmatch(ID_PATTERN, value.strip())):
        raise KitError(f"The cli_id in {account_path()} is not an id. {_REMEDY}")
    return value.strip()


def save_id(cli_id: str) -> None:
    """Save the id in a file that only the user can ever read, atomically where possible."""
    try:
        others = _read_config()
    except (KitError, OSError):
        others = {}
    text = yaml.safe_dump({**others, "cli_id": cli_id}, sort_keys=False)
    path = account_path().resolve()
    with tempfile.TemporaryDirectory(prefix=".popcorn-", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.touch(0o600)
        draft.write_text(text)
        try:
            draft.replace(path)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            # A file that is mounted into a container can only be written in place.
            path.chmod(0o600)
            path.write_text(text)


def _read_config() -> dict[str, Any]:
    path = account_path()
    if not path.exists():
        return {}
    if path.stat().st_size > _MAX_BYTES:
        raise KitError(f"{path} is far larger than a login. {_REMEDY}")
    saved = path.read_bytes()
    try:
        content = yaml.safe_load(saved)
    except Exception:  # a YAML tag can raise anything, and the message could quote the id
        raise KitError(f"{path} is not valid YAML. {_REMEDY}") from None
    if not isinstance(content, dict | None):
        raise KitError(f"{path} must have the line `cli_id: ID`. {_REMEDY}")
    return content or {}
