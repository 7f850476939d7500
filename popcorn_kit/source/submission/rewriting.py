"""Editing Python text at the places of its syntax nodes, and keeping track of its lines."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from popcorn_kit.source.submission.limits import UnusableError
from popcorn_kit.source.submission.syntax import parse

Origin = tuple[Path, int]  # a Python file, and a line of it


@dataclass(frozen=True)
class Replacement:
    """New text for a span of a file's bytes."""

    start: int
    end: int
    text: str
    is_read: bool = False  # whether it replaces code that reads a file


@dataclass(frozen=True)
class Code:
    """Python text, and the user's file and line that each of its lines came from."""

    text: str
    origins: tuple[Origin, ...]

    @classmethod
    def of_file(cls, text: str, path: Path) -> "Code":
        return cls(text, tuple((path, line) for line in range(1, text.count("\n") + 2)))

    @classmethod
    def added(cls, text: str, origin: Origin) -> "Code":
        """Code that the kit adds. All its lines map to one line of the user's."""
        return cls(text, (origin,) * (text.count("\n") + 1))

    @classmethod
    def joined(cls, parts: Iterable["Code"]) -> "Code":
        parts = [part for part in parts if part.origins]
        origins = tuple(origin for part in parts for origin in part.origins)
        return cls("\n".join(part.text for part in parts), origins)

    @cached_property
    def tree(self) -> ast.Module:
        return parse(self.text, self.origins[0][0])

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def _line_starts(self) -> list[int]:
        # The ast module counts columns in bytes.
        return [0, *accumulate(len(line.encode()) + 1 for line in self.lines)]

    def start(self, node: ast.stmt | ast.expr) -> int:
        return self._line_starts[node.lineno - 1] + node.col_offset

    def replace(self, node: ast.stmt | ast.expr, text: str, is_read: bool = False) -> Replacement:
        assert node.end_lineno is not None and node.end_col_offset is not None
        end = self._line_starts[node.end_lineno - 1] + node.end_col_offset
        return Replacement(self.start(node), end, text, is_read)

    def before(self, statement: ast.stmt, text: str) -> Replacement:
        """The edit that puts whole lines above a top-level statement."""
        start = self._line_starts[self.first_line(statement) - 1]
        return Replacement(start, start, text)

    def first_line(self, statement: ast.stmt) -> int:
        """The line above which to insert code that must run before a top-level statement."""
        line = min(each.lineno for each in [statement, *getattr(statement, "decorator_list", [])])
        for earlier in reversed(self.tree.body):  # statements may share a line
            if earlier.lineno < line <= (earlier.end_lineno or 0):
                line = earlier.lineno
        return line

    def edited(self, edits: Iterable[Replacement]) -> "Code":
        """The code with the edits applied, except any that lies inside another."""
        if not (edits := list(edits)):
            return self
        source = self.text.encode()
        pieces, numbers, position, line = [], [0], 0, 0
        last = Replacement(len(source), len(source), "")
        for edit in sorted([*edits, last], key=lambda e: (e.start, e.end > e.start, -e.end)):
            if edit.start < position:
                continue
            kept = source[position : edit.start].decode()
            numbers += range(line + 1, line + 1 + kept.count("\n"))
            line += kept.count("\n")
            numbers += [line] * edit.text.count("\n")
            line += source.count(b"\n", edit.start, edit.end)
            pieces += [kept, edit.text]
            position = edit.end
        return Code("".join(pieces), tuple(self.origins[number] for number in numbers))

    def with_lines(self, above: int, inserted: "Code") -> "Code":
        """The code with `inserted` placed above the line `above`."""
        head, tail = (
            Code("\n".join(self.lines[part]), self.origins[part])
            for part in (slice(above - 1), slice(above - 1, None))
        )
        return Code.joined([head, inserted, tail])

    def refusal(self, message: str, node: ast.stmt | ast.expr) -> UnusableError:
        return UnusableError("local-file", message, *self.origins[node.lineno - 1])
