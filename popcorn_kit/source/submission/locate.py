"""Tracing a line of generated C++ or CUDA back to the file and line that the user wrote."""

from collections import defaultdict
from functools import lru_cache
from pathlib import Path

from popcorn_kit.source.submission.record import Submission

_CONTEXT = range(-8, 9)


def locate(submission: Submission, generated: str, line: int) -> tuple[Path, int] | None:
    """Find the line by its text and its neighbours' text.

    Python may have joined, formatted or patched the source on its way to the compiler, so
    offsets cannot be trusted, and `#line` markers would make the build differ from the server's.
    """
    compiled = [text.strip() for text in generated.split("\n")]
    wanted = {
        offset: compiled[line - 1 + offset]
        for offset in _CONTEXT
        if 0 <= line - 1 + offset < len(compiled) and compiled[line - 1 + offset]
    }
    places = _places_by_text(tuple(submission.sources.items())).get(wanted.get(0, ""), [])
    if len(places) == 1 and compiled.count(wanted[0]) == 1:
        return places[0]
    best, best_score = None, 1.0
    for path, source in submission.sources.items():
        written = [text.strip() for text in source.split("\n")]
        for index in range(len(written)):
            score = sum(
                _similarity(text, written[index + offset]) * (3 if offset == 0 else 1 / abs(offset))
                for offset, text in wanted.items()
                if 0 <= index + offset < len(written)
            )
            if score > best_score:
                best, best_score = (path, index + 1), score
    return best


@lru_cache(maxsize=2)
def _places_by_text(sources: tuple[tuple[Path, str], ...]) -> dict[str, list[tuple[Path, int]]]:
    places = defaultdict(list)
    for path, source in sources:
        for number, text in enumerate(source.split("\n"), 1):
            if text.strip():
                places[text.strip()].append((path, number))
    return places


def _similarity(compiled: str, written: str) -> float:
    """Score a written line against a compiled one: 1 if equal, 0.8 if it contains it, else 0."""
    if compiled in (written, written.replace("{{", "{").replace("}}", "}")):
        return 1
    # A string's first line shares its line with Python code.
    return 0.8 if len(compiled) > 3 and compiled in written else 0
