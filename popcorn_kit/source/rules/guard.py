"""Running kernelguard, the server's cheat detector, and finding the line behind each match."""

import ast
import re
import time
from collections.abc import Iterator
from typing import Any

from popcorn_kit.model.findings import Finding
from popcorn_kit.source.submission import Submission

_SEARCH_SECONDS = 3
_LONG_WORD = re.compile(r"\b\w{1024,}")


def kernelguard_hits(submission: Submission) -> Iterator[Finding]:
    import kernelguard  # imported late, so that it overlaps the worker's start

    report = _analyse(submission.bundle.text)
    if not report["should_filter"]:
        return
    matches = report["matched_patterns"]
    blocking = [match for match in matches if kernelguard.classify([match])[1]] or matches
    deadline = time.monotonic() + _SEARCH_SECONDS
    for pattern, evidence in {match["pattern"]: match["evidence"] for match in blocking}.items():
        line = _matching_line(submission.bundle.text, submission.tree, pattern, deadline)
        message = (
            f"kernelguard would mark the submission as hacked: {pattern} ({evidence}). "
            "Rewrite this part, even if it is honest."
        )
        yield submission.at(line, Finding("kernelguard", message))


def _analyse(text: str) -> Any:
    import kernelguard

    # kernelguard's time is quadratic in a word's length, and an embedded binary is one long word.
    text = _LONG_WORD.sub(lambda word: word[0][:256], text)
    return kernelguard.analyze_code(text, compute_structural_hash=False)


def _matching_line(text: str, parent: ast.AST, pattern: str, deadline: float) -> int | None:
    """The line of the last, innermost statement without which the pattern no longer matches."""
    lines = text.split("\n")
    for node in reversed(list(ast.iter_child_nodes(parent))):
        if not isinstance(node, ast.stmt) or time.monotonic() > deadline:
            continue
        first = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
        opening = lines[node.lineno - 1].encode()[: node.col_offset].decode()
        without = "\n".join([*lines[: first - 1], f"{opening}pass", *lines[node.end_lineno :]])
        if all(match["pattern"] != pattern for match in _analyse(without)["matched_patterns"]):
            return _matching_line(text, node, pattern, deadline) or node.lineno
    return None
