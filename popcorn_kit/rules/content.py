"""Rules on an upload's name and text."""

import ast
from collections.abc import Iterator
from pathlib import Path

from popcorn_kit.findings import Finding
from popcorn_kit.submission import Submission
from popcorn_kit.submission.bundle import HOW_TO_READ, SOURCE_SUFFIXES

BANNED_WORD = "stream"


def file_name(submission: Submission) -> Iterator[Finding]:
    if submission.upload_suffix != ".py":
        message = "The server takes only a lower-case .py ending. `pk pack` mends this."
        yield Finding("file-name", message, "warn")


def banned_word(submission: Submission) -> Iterator[Finding]:
    # A line of the .py counts only if the word survives bundling: a file's name does not.
    uploaded = enumerate(submission.bundle.text.split("\n"), 1)
    surviving = {submission.python_line(n) for n, text in uploaded if BANNED_WORD in text.lower()}
    message = (
        f"The server refuses any file with the letters {BANNED_WORD!r}, even in a comment. "
        "Launch on the default CUDA stream, and reword the rest."
    )
    for path, source in {submission.path: submission.source, **submission.bundle.inlined}.items():
        for number, text in enumerate(source.split("\n"), 1):
            if BANNED_WORD in text.lower() and (path != submission.path or number in surviving):
                detail = text.strip()[:200]
                yield Finding("banned-word", message, file=str(path), line=number, detail=detail)


def local_files(submission: Submission) -> Iterator[Finding]:
    """Source files that are named in a way that bundling cannot follow."""
    inlined = {path.resolve() for path in submission.bundle.inlined}
    for node in ast.walk(submission.tree):
        if not (isinstance(node, ast.Constant) and isinstance(name := node.value, str)):
            continue
        if len(name) > 200 or not name.isprintable() or Path(name).is_absolute():
            continue
        file = submission.path.parent / name
        is_source = file.suffix.lower() in SOURCE_SUFFIXES
        if is_source and file.is_file() and file.resolve() not in inlined:
            message = (
                f"The server gets only this file, and {name} is used in a way that cannot be "
                f"inlined. Read it with {HOW_TO_READ} and pass the text to load_inline."
            )
            yield Finding("local-file", message, line=submission.python_line(node.lineno))
