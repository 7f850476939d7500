"""Changing a text in a few places, and leaving every other byte as it was saved."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, order=True)
class Edit:
    path: Path
    start: int  # an offset into the text with LF line endings and no BOM
    end: int
    text: str


def edited(path: Path, saved: str, edits: Iterable[Edit]) -> str:
    """`saved` with the edits for `path` applied. Its BOM and its line endings are preserved."""
    first_ending = re.search(r"\r\n?|\n", saved)
    newline = first_ending[0] if first_ending else "\n"
    # An edit's offsets count neither the BOM nor the second character of a CRLF.
    uncounted = [match.start() for match in re.finditer(r"\A\ufeff|(?<=\r)\n", saved)]

    def saved_offset(offset: int) -> int:
        for position in uncounted:
            if position > offset:
                break
            offset += 1
        return offset

    for edit in sorted((edit for edit in edits if edit.path == path), reverse=True):
        start, end = saved_offset(edit.start), saved_offset(edit.end)
        saved = saved[:start] + edit.text.replace("\n", newline) + saved[end:]
    return saved
