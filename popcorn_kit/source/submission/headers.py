"""Parsing `#!POPCORN` directives as the server does, as popcorn-cli does, and as intended."""

import contextlib
import io
import math
import re
import tokenize
from dataclasses import dataclass

MARKERS = ("#!POPCORN", "//!POPCORN")
_KEYS = {"leaderboard": "leaderboard", "gpu": "gpu", "gpus": "gpu"}
# Also matches near misses, which the server and popcorn-cli treat as plain comments.
_LOOSE_DIRECTIVE = re.compile(r"(?:#|//)\s*!\s*popcorn(?:\s*:|\s|$)(.*)", re.IGNORECASE)


@dataclass(frozen=True)
class HeaderDirective:
    line: int
    key: str
    values: tuple[str, ...]


@dataclass(frozen=True)
class Reading:
    """A file's header as one parser, the server's or popcorn-cli's, understands it."""

    directives: tuple[HeaderDirective, ...]
    board: str | None
    gpus: tuple[str, ...]
    refusals: tuple[tuple[int, str], ...] = ()  # line and reason


def read_as_server(text: str) -> Reading:
    """Parse as the server does: only the opening comments, refusing any malformed directive."""
    seen: list[HeaderDirective] = []
    accepted: dict[str, HeaderDirective] = {}
    refusals = []
    for number, line in enumerate(text.splitlines(), 1):
        if not line.startswith(("#", "//")):
            break
        directive = _parse_strictly(number, line)
        if directive is None:
            continue
        seen.append(directive)
        if not directive.values:
            refusals.append((number, "it has no value"))
        elif directive.key not in _KEYS:
            refusals.append((number, f"{directive.key!r} is neither leaderboard nor gpu"))
        elif first := accepted.get(directive.key):
            refusals.append((number, f"line {first.line} already gives the {directive.key}"))
        else:
            accepted[directive.key] = directive
    board, gpus = accepted.get("leaderboard"), accepted.get("gpu")
    return Reading(
        tuple(seen),
        board.values[0] if board else None,
        gpus.values if gpus else (),
        tuple(refusals),
    )


def read_as_cli(text: str) -> Reading:
    """Parse as popcorn-cli does: every line counts, even in a string, and the last value wins."""
    lines = enumerate(text.split("\n"), 1)
    seen = tuple(
        directive for number, line in lines if (directive := _parse_strictly(number, line))
    )
    boards = [d.values[0] for d in seen if d.key == "leaderboard" and d.values]
    last_gpu = next((d for d in reversed(seen) if d.key == "gpu"), None)
    gpus = last_gpu.values if last_gpu else ()
    refusals = ((last_gpu.line, "it names several GPUs"),) if last_gpu and len(gpus) > 1 else ()
    return Reading(seen, boards[-1] if boards else None, gpus, refusals)


def intended_directives(text: str) -> tuple[HeaderDirective, ...]:
    """Every comment line that was intended as a directive, even if misplaced or malformed."""
    lines = text.split("\n")
    found = {n: m for n, line in enumerate(lines, 1) if (m := _LOOSE_DIRECTIVE.match(line.strip()))}
    in_strings = lines_inside_strings(text, until=max(found, default=0))
    return tuple(
        _directive(number, match[1].replace(",", " ").replace(":", " ").partition("#")[0].split())
        for number, match in found.items()
        if number not in in_strings
    )


def is_directive(line: str) -> bool:
    return _parse_strictly(0, line) is not None


def _parse_strictly(number: int, line: str) -> HeaderDirective | None:
    words = line.split()
    is_marked = line.startswith(MARKERS) and words[0] in MARKERS
    return _directive(number, words[1:]) if is_marked else None


def _directive(number: int, words: list[str]) -> HeaderDirective:
    key = words[0].lower() if words else ""
    return HeaderDirective(number, _KEYS.get(key, key), tuple(words[1:]))


def lines_inside_strings(text: str, until: float = math.inf) -> set[int]:
    """The lines that start inside a string. Those after the line `until` may be left out."""
    inside: set[int] = set()
    # A file with a syntax error still needs its header read, to tell which problem it is for.
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.start[0] > until:
                break
            inside.update(range(token.start[0] + 1, token.end[0] + 1))
    return inside
