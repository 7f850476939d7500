"""Upstream's problem sets: the YAML files that give each folder its board and its GPUs."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from popcorn_kit.errors import KitError

MAX_YAML_BYTES = 1_000_000
_LEVELS = 3  # of folders above a problem's, in which its set may lie


@dataclass(frozen=True)
class BoardListing:
    name: str
    gpus: tuple[str, ...]


def board_of(folder: Path) -> BoardListing | None:
    for parent in folder.parents[:_LEVELS]:
        for listing in sorted(parent.glob("*.yaml")):
            for directory, board in _listed(listing, folder.name):
                if os.path.normpath(parent / directory) == str(folder):
                    return board
    return None


def _listed(listing: Path, name: str) -> Iterator[tuple[str, BoardListing]]:
    """A file that does not mention the folder is someone else's, whatever it holds."""
    if not (listing.is_file() and os.access(listing, os.R_OK)):
        return
    raw = _head(listing)
    if not (b"problems:" in raw and b"directory" in raw and os.fsencode(name) in raw):
        return
    entries = read_yaml(listing).get("problems")
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict) and entry.get("directory") and entry.get("name"):
            yield (
                str(entry["directory"]),
                BoardListing(str(entry["name"]), words(entry.get("gpus"))),
            )


def words(value: object) -> tuple[str, ...]:
    """A list, of which YAML's writers often give a single member bare."""
    return tuple(map(str, value if isinstance(value, list) else filter(None, [value])))


def read_yaml(path: Path) -> dict[str, Any]:
    raw = _head(path)
    if len(raw) > MAX_YAML_BYTES:
        raise KitError(f"{path} has more than {MAX_YAML_BYTES:,} bytes. Make it smaller.")
    try:
        content = _parsed(raw)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        reason = str(error).replace('"<byte string>", ', "")
        raise KitError(f"{path} is not valid YAML: {reason}") from None
    if not isinstance(content, dict):
        raise KitError(f"{path} must hold a mapping of keys to values.")
    return content


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_YAML_BYTES + 1)


@lru_cache(64)  # a set is asked about each of its folders
def _parsed(raw: bytes) -> object:
    return yaml.safe_load(raw)
