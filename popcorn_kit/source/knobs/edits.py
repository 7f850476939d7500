"""Changing a text in a few places, and leaving every other byte as it was saved."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, order=True)
class Edit:
    path: Path
    start: int  # in the text as Python reads it
    end: int
    text: str


def edited(path: Path, saved: str, edits: Iterable[Edit]) -> str:
    """`saved` may have a BOM and any line ends."""
    newline = next(iter(re.findall(r"\r\n?|\n", saved)), "\n")
    unread = [match.start() for match in re.finditer(r"\A\ufeff|(?<=\r)\n", saved)]

    def in_saved(offset: int) -> int:
        for position in unread:
            if position > offset:
                break
            offset += 1
        return offset

    for edit in sorted((edit for edit in edits if edit.path == path), reverse=True):
        start, end = in_saved(edit.start), in_saved(edit.end)
        saved = saved[:start] + edit.text.replace("\n", newline) + saved[end:]
    return saved
