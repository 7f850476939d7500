"""`#!POPCORN` directives, as the server reads them, as popcorn-cli does, and as they were meant."""

import contextlib
import io
import re
import tokenize
from dataclasses import dataclass

MARKERS = ("#!POPCORN", "//!POPCORN")
_KEYS = {"leaderboard": "leaderboard", "gpu": "gpu", "gpus": "gpu"}
# Also the near misses, which both parsers take for plain comments.
_MEANT = re.compile(r"(?:#|//)\s*!\s*popcorn(?:\s*:|\s|$)(.*)", re.IGNORECASE)


@dataclass(frozen=True)
class HeaderDirective:
    line: int
    key: str
    values: tuple[str, ...]


@dataclass(frozen=True)
class Reading:
    """What one parser makes of a file."""

    directives: tuple[HeaderDirective, ...]
    board: str | None
    gpus: tuple[str, ...]
    refusals: tuple[tuple[int, str], ...] = ()  # line and reason


def read_as_server(text: str) -> Reading:
    """Only the opening comment block counts, and anything odd in it is refused."""
    seen: list[HeaderDirective] = []
    accepted: dict[str, HeaderDirective] = {}
    refusals = []
    for number, line in enumerate(text.splitlines(), 1):
        if not line.startswith(("#", "//")):
            break
        directive = _exact(number, line)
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
    """Every line counts, inside strings too, and the last value wins."""
    lines = enumerate(text.split("\n"), 1)
    seen = tuple(directive for number, line in lines if (directive := _exact(number, line)))
    boards = [d.values[0] for d in seen if d.key == "leaderboard" and d.values]
    last_gpu = next((d for d in reversed(seen) if d.key == "gpu"), None)
    gpus = last_gpu.values if last_gpu else ()
    several = ((last_gpu.line, "it names several GPUs"),) if last_gpu and len(gpus) > 1 else ()
    return Reading(seen, boards[-1] if boards else None, gpus, several)


def meant_directives(text: str) -> tuple[HeaderDirective, ...]:
    """Every comment line that was meant as a directive, wherever and however it is written."""
    in_strings = _lines_inside_strings(text)
    return tuple(
        _directive(number, match[1].replace(",", " ").replace(":", " ").partition("#")[0].split())
        for number, line in enumerate(text.split("\n"), 1)
        if number not in in_strings and (match := _MEANT.match(line.strip()))
    )


def is_directive(line: str) -> bool:
    return _exact(0, line) is not None


def _exact(number: int, line: str) -> HeaderDirective | None:
    words = line.split()
    is_marked = line.startswith(MARKERS) and words[0] in MARKERS
    return _directive(number, words[1:]) if is_marked else None


def _directive(number: int, words: list[str]) -> HeaderDirective:
    key = words[0].lower() if words else ""
    return HeaderDirective(number, _KEYS.get(key, key), tuple(words[1:]))


def _lines_inside_strings(text: str) -> set[int]:
    inside: set[int] = set()
    # A file with a syntax error still needs its header read, to tell which problem it is for.
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            inside.update(range(token.start[0] + 1, token.end[0] + 1))
    return inside
