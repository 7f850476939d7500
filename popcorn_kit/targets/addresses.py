"""Parses a target such as ssh://box or ray. No part of one ever reaches a shell as code."""

import os
import re
import shlex
from dataclasses import dataclass
from urllib.parse import unquote

from popcorn_kit.errors import KitError

_HOST = r"(?P<host>\w[\w.-]{0,252}|\[[0-9a-f:.]{2,45}\])(?::(?P<port>[0-9]{1,5}))?"
_SSH = re.compile(
    rf"ssh://(?:(?P<user>\w[\w.@+-]{{0,99}})@)?{_HOST}(?:/(?P<python>[^\0-\x1f]{{0,1000}}))?",
    re.ASCII | re.IGNORECASE,
)
_RAY = re.compile(rf"ray(?:://{_HOST}/?)?", re.ASCII | re.IGNORECASE)
_MODAL = re.compile(r"modal://([a-z0-9][\w!+-]{0,30}(?::[1-8])?)/?", re.ASCII | re.IGNORECASE)
_MAX_COMMAND = 10_000
_FORMS = (
    "local, ssh://[user@]host[:port][/path/to/python], 'exec:COMMAND', modal://GPU, ray or "
    "ray://host:port"
)


@dataclass(frozen=True)
class Ssh:
    host: str
    user: str | None = None
    port: int | None = None
    python: str = "python3"

    @property
    def quoted_python(self) -> str:
        """The Python's path, quoted so that the remote shell expands only a leading ~."""
        home, path = ("~/", self.python[2:]) if self.python[:2] == "~/" else ("", self.python)
        return home + shlex.quote(path)


@dataclass(frozen=True)
class Ray:
    address: str | None = None  # None means RAY_ADDRESS, or else a Ray on this machine


@dataclass(frozen=True)
class Exec:
    words: tuple[str, ...]


@dataclass(frozen=True)
class Modal:
    gpu: str


Address = Ssh | Exec | Modal | Ray


def parse_target(text: str) -> Address | None:
    """The address that `text` names, or None for this machine."""
    text = text.strip()
    if text.lower() == "local":
        return None
    if text.lower().startswith("exec:"):
        return Exec(_command_words(text[len("exec:") :]))
    if sandbox := _MODAL.fullmatch(text):
        return Modal(sandbox[1].upper())
    found = _SSH.fullmatch(text) or _RAY.fullmatch(text)
    if not found or not 0 < int(found["port"] or 1) < 1 << 16:
        raise KitError(f"Cannot read the target {text[:200]!r}. Write {_FORMS}.")
    if found.re is _RAY:
        return Ray(found["host"] and f"ray://{found['host']}:{found['port'] or 10001}")
    port = int(found["port"]) if found["port"] else None
    return Ssh(found["host"].strip("[]"), found["user"], port, _python_path(found["python"]))


def _command_words(command: str) -> tuple[str, ...]:
    """Split as a shell would, but expand nothing except the program's leading ~."""
    if len(command) > _MAX_COMMAND or "\0" in command:
        raise KitError(f"The command after exec: must be text of at most {_MAX_COMMAND:,} letters.")
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise KitError(f"Cannot split the command after exec: {error}. Check its quotes.") from None
    if not (words and words[0]):
        raise KitError("exec: needs a command, as in --on 'exec:srun --gres=gpu:1'.")
    return os.path.expanduser(words[0]), *words[1:]  # noqa: PTH111 - Path would drop a leading ./


def _python_path(path: str | None) -> str:
    """The Python in an ssh URL: a bare command, a path under ~/, or else an absolute path."""
    path = unquote(path or "python3")
    # fish and csh interpret \ or ! even inside single quotes.
    if not path.isprintable() or re.search(r"[\\!]|^-", path):
        raise KitError(
            f"Cannot use {path!r} as the remote Python. "
            "Make a symlink to it without special characters in its path, and name that."
        )
    if path.startswith("~/") or ("/" not in path and "=" not in path):
        return path
    return "/" + path.lstrip("/")
