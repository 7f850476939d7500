"""Upstream's problem sets: the YAML files that give each folder its board, GPUs and deadline."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from popcorn_kit.errors import KitError

MAX_YAML_BYTES = 1_000_000
_DEADLINE = re.compile(r"(\d{4})-(\d\d?)-(\d\d?)(?:[ T](\d\d?):(\d\d))?")
_LEVELS = 3  # how many parent folders are searched for a problem's set


@dataclass(frozen=True)
class BoardListing:
    name: str
    gpus: tuple[str, ...]
    deadline: datetime | None = None


def board_of(folder: Path) -> BoardListing | None:
    """The board that a problem set in a parent folder gives this problem, if any."""
    for parent in folder.parents[:_LEVELS]:
        for listing in sorted(parent.glob("*.yaml")):
            for directory, board in _boards_in(listing, folder.name):
                if os.path.normpath(parent / directory) == str(folder):
                    return board
    return None


def _boards_in(listing: Path, name: str) -> Iterator[tuple[str, BoardListing]]:
    """Each directory and board in a problem set.

    A YAML file that does not mention the folder `name` is not parsed, since it may be unrelated.
    """
    if not (listing.is_file() and os.access(listing, os.R_OK)):
        return
    raw = _read_capped(listing)
    if not (b"problems:" in raw and b"directory" in raw and os.fsencode(name) in raw):
        return
    problem_set = read_yaml(listing)
    entries = problem_set.get("problems")
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict) and entry.get("directory") and entry.get("name"):
            deadline = _deadline(entry.get("deadline") or problem_set.get("deadline"))
            board = BoardListing(str(entry["name"]), words(entry.get("gpus")), deadline)
            yield str(entry["directory"]), board


def _deadline(value: object) -> datetime | None:
    """A deadline in UTC, or None unless it starts like `2026-04-07` or `2026-04-07 7:59`."""
    parts = _DEADLINE.match(str(value))
    try:
        return parts and datetime(*map(int, parts.groups("0")), tzinfo=UTC)  # type: ignore[misc,arg-type]
    except ValueError:
        return None


def is_past(deadline: datetime | None) -> bool:
    return deadline is not None and deadline < datetime.now(UTC)


def words(value: object) -> tuple[str, ...]:
    """A YAML list as strings. A bare value counts as a list of one."""
    return tuple(map(str, value if isinstance(value, list) else filter(None, [value])))


def read_yaml(path: Path) -> dict[str, Any]:
    raw = _read_capped(path)
    if len(raw) > MAX_YAML_BYTES:
        raise KitError(f"{path} has more than {MAX_YAML_BYTES:,} bytes. Make it smaller.")
    try:
        content = _parse_yaml(raw)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        reason = str(error).replace('"<byte string>", ', "")
        raise KitError(f"{path} is not valid YAML: {reason}") from None
    if not isinstance(content, dict):
        raise KitError(f"{path} must hold a mapping of keys to values.")
    return content


def _read_capped(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_YAML_BYTES + 1)


@lru_cache(64)  # a problem set is read once for each of its folders
def _parse_yaml(raw: bytes) -> object:
    return yaml.safe_load(raw)
