"""Running kernelguard, the server's cheat detector, and finding the line behind each match."""

import ast
import gc
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from types import ModuleType, SimpleNamespace
from typing import Any

from popcorn_kit.base.hashing import hash_of
from popcorn_kit.base.object_store import build_store
from popcorn_kit.model.findings import Finding
from popcorn_kit.source.submission import Submission
from popcorn_kit.source.submission.rewriting import Code

_SEARCH_SECONDS = 3
_LONG_WORD = re.compile(r"\b\w{1024,}")
_BLANK_LINES = re.compile(r"\n(?:[ \t]*+\n){50,}")
_ALIAS_PATTERNS = "RE_MAIN_ALIAS_FROM_GET", "RE_MAIN_ALIAS_FROM_INDEX"
_Hit = tuple[str, str, int | None]  # a pattern, its evidence and its line


def kernelguard_hits(submission: Submission) -> Iterator[Finding]:
    bundle = submission.bundle
    # Some patterns look only at a file's top level. Packing a helper must not hide it from them.
    for code in filter(None, (Code(bundle.text, bundle.origins), bundle.concatenated)):
        hits = _cached_hits(code.text)
        for pattern, evidence, line in hits:
            message = (
                f"kernelguard would mark the submission as hacked: {pattern} ({evidence}). "
                "Rewrite this part, even if it is honest."
            )
            file, line = code.origins[line - 1] if line else (submission.path, None)
            yield Finding("kernelguard", message, file=str(file), line=line)
        if hits:
            return


def _cached_hits(text: str) -> list[_Hit]:
    store, key = build_store(), hash_of("kernelguard", metadata.version("kernelguard"), text)
    if found := store.get(key):
        return list(found[0])
    store.put(key, hits := _hits(text))
    return hits


def _hits(text: str) -> list[_Hit]:
    import kernelguard  # imported late, so that it overlaps the worker's start

    report = _analyse(text)
    if not report["should_filter"]:
        return []
    matches = report["matched_patterns"]
    blocking = [match for match in matches if kernelguard.classify([match])[1]] or matches
    deadline, tree = time.monotonic() + _SEARCH_SECONDS, ast.parse(text)
    evidence = {match["pattern"]: match["evidence"] for match in blocking}
    return [(p, evidence[p], _matching_line(text, tree, p, deadline)) for p in evidence]


def _analyse(text: str) -> Any:
    import kernelguard

    # kernelguard's time is quadratic in a word's length, and an embedded binary is one long word.
    text = _LONG_WORD.sub(lambda word: word[0][:256], text)
    text = _BLANK_LINES.sub("\n\n", text)  # it is also quadratic in a run of blank lines
    with _without_repeated_work(kernelguard):
        return kernelguard.analyze_code(text, compute_structural_hash=False)


@contextmanager
def _without_repeated_work(kernelguard: ModuleType) -> Iterator[None]:
    """Replace the parts of kernelguard that take most of its time by ones with the same verdict."""
    names, walked = vars(kernelguard), cache(lambda node: list(ast.walk(node)))
    quick = {
        # A hundred detectors walk the same tree.
        "ast": SimpleNamespace(**vars(ast) | {"walk": lambda node: iter(walked(node))}),
        # It tokenises the file again, for a part of the report that decides nothing.
        "is_default_submission": lambda code: {"is_default": False, "reason": None},
        # These are tried at every letter of a word, and can match only at its first.
        **{name: re.compile(rf"\b{names[name].pattern}") for name in _ALIAS_PATTERNS},
    }
    original = {name: names[name] for name in quick}
    names.update(quick)
    gc.disable()  # it would scan the growing tree again and again
    try:
        yield
    finally:
        gc.enable()
        names.update(original)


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
