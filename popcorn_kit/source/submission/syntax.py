"""Parsing a user's Python, which may be newer than the one that runs the kit."""

import ast
import platform
import re
import sys
import warnings
from functools import lru_cache
from pathlib import Path
from typing import Any

from popcorn_kit.source import server
from popcorn_kit.source.submission.limits import UnusableError

# Type parameters, and an f-string with its own quotes or a backslash inside a field.
_PYTHON_3_12 = re.compile(
    r"^\s*(?:(?:async +)?def +\w+\[|class +\w+\[|type +\w+)|"
    r"""(?i:\br?fr?)(["'])(?:(?!\1).)*\{[^{}]*(?:\1|\\)[^{}]*\}"""
)


@lru_cache(maxsize=4)
def all_nodes(tree: ast.AST) -> list[ast.AST]:
    """The nodes of `ast.walk`, kept for the next caller: a large file has half a million."""
    return list(ast.walk(tree))


def nodes_of(tree: ast.AST, *kinds: type[ast.AST]) -> list[Any]:
    return [node for node in all_nodes(tree) if isinstance(node, kinds)]


@lru_cache(maxsize=4)
def parse(source: str, path: Path) -> ast.Module:
    """The source's tree, which other callers share, so it must not be changed."""
    try:
        with warnings.catch_warnings(action="ignore"):
            # Compiling finds what parsing alone lets through, such as a stray `return`.
            compile(source, "<submission>", "exec", dont_inherit=True)
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = getattr(error, "msg", None) or str(error) or "it is nested too deeply"
        line = getattr(error, "lineno", None)
        if _may_be_newer_syntax(error, source):
            message = (
                f"This Python {platform.python_version()} cannot read this line ({reason}), but "
                f"the server's {server.PYTHON} may. Nothing is inlined or checked without that."
            )
            raise UnusableError("missing-dependency", message, path, line, "not-run") from None
        raise UnusableError("syntax-error", f"Not valid Python: {reason}.", path, line) from None


def _may_be_newer_syntax(error: Exception, source: str) -> bool:
    if sys.version_info >= (3, 12) or not (isinstance(error, SyntaxError) and error.lineno):
        return False
    line = "".join(source.split("\n")[error.lineno - 1 : error.lineno])
    return bool(_PYTHON_3_12.search(line))
