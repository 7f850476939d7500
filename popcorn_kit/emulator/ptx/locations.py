"""The source line of each instruction."""

import re
from collections import defaultdict
from itertools import takewhile
from typing import TypeAlias

from popcorn_kit.emulator.ptx.syntax import Origin, Place

_LOC = re.compile(r"\s*(\d+)\s+(\d+)\s+(\d+)(?:.*inlined_at\s+(\d+)\s+(\d+)\s+(\d+))?")
_Position: TypeAlias = tuple[str, ...]  # a file's number, a line and a column
_Chain: TypeAlias = tuple[_Position, ...]  # and those that it was inlined at


class Locations:
    """Follows a function's .loc directives.

    A directive names only its direct caller. The compiler lists the callers before it once for
    each inlined call, and not again where a loop is unrolled. Those are told apart by their order.
    """

    def __init__(self, files: dict[int, str]) -> None:
        self._files = files
        self._chain: _Chain = ()
        self._previous: _Chain = ()  # of the latest instruction
        self._is_new = False  # whether no instruction has followed the latest directive
        self._known: dict[_Position, dict[_Chain, None]] = defaultdict(dict)  # least recent first
        self._followed: set[tuple[_Chain, _Chain]] = set()
        self._origin: Origin = ()

    def advance(self, directive: str) -> None:
        if not (loc := _LOC.match(directive)) or loc[2] == "0":
            return
        here, callers = loc.group(1, 2, 3), _Chain()
        if loc[4]:
            candidates = self._known[loc.group(4, 5, 6)] or {(loc.group(4, 5, 6),): None}
            callers = max(candidates, key=lambda each: self._likelihood(here, each))
            candidates[callers] = candidates.pop(callers)
        self._chain, self._is_new = (here, *callers), True
        self._known[here].setdefault(self._chain)

    def _likelihood(self, here: _Position, callers: _Chain) -> tuple[bool, bool, int]:
        outermost_first = zip(reversed(callers), reversed(self._chain), strict=False)
        return (
            self._is_new and callers == self._chain,
            (self._previous, (here, *callers)) in self._followed,
            sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], outermost_first)),
        )

    def next_origin(self) -> Origin:
        """That of the next instruction."""
        if self._is_new:
            self._followed.add((self._previous, self._chain))
            self._previous, self._is_new = self._chain, False
            self._origin = tuple(
                Place(self._files.get(int(file), ""), int(line)) for file, line, _ in self._chain
            )
        return self._origin
