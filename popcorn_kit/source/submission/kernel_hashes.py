"""A hash of each kernel's code, to tell which ones an edit has touched."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from popcorn_kit.base.cuda.source_text import kernel_names, without_comments
from popcorn_kit.base.hashing import hash_of
from popcorn_kit.source.submission.record import Submission
from popcorn_kit.source.submission.syntax import nodes_of

_WORD = re.compile(r"\w+")
_CALLED = re.compile(r"\b(?!__\w+__\b)(\w+)\s*\(")  # an attribute is not a function's name
_OPEN_SCOPE = re.compile(r'(?:\bnamespace\b[\w:\s]*|\bextern\s*"C"\s*)$')
_DIRECTIVE = re.compile(r"(?m)^[ \t]*#(?:.*\\\n)*.*")


def kernel_hashes(submission: Submission, cuda_sources: Iterable[str]) -> dict[str, str]:
    """By the kernel's name. It covers the functions that the kernel calls, but no constants."""
    cuda = "\n".join(cuda_sources)
    in_python = [*submission.triton_kernels, *submission.dsl_kernels]
    functions = _python_functions(submission) if in_python else ()
    return _hashes(kernel_names(cuda), _cuda_functions(cuda)) | _hashes(in_python, functions)


def _hashes(kernels: Iterable[str], functions: Iterable[tuple[str, str]]) -> dict[str, str]:
    texts = defaultdict[str, str](str)
    for name, text in functions:
        texts[name] += text
    calls = {name: texts.keys() & _WORD.findall(text) for name, text in texts.items()}
    own = {name: hash_of(text.split()) for name, text in texts.items()}
    return {
        name: hash_of(sorted(own[each] for each in _reached(name, calls)))[:16]
        for name in kernels
        if name in texts
    }


def _reached(start: str, calls: Mapping[str, set[str]]) -> set[str]:
    reached, pending = {start}, [start]
    while pending:
        new = calls[pending.pop()] - reached
        reached |= new
        pending += new
    return reached


def _python_functions(submission: Submission) -> Iterator[tuple[str, str]]:
    lines = submission.bundle.text.splitlines()
    for node in nodes_of(submission.tree, ast.FunctionDef):
        first = min(each.lineno for each in (node, *node.decorator_list))
        yield node.name, "\n".join(lines[first - 1 : node.end_lineno])


def _cuda_functions(source: str) -> Iterator[tuple[str, str]]:
    """The name and text of each function outside a class."""
    source = _DIRECTIVE.sub("", without_comments(source))
    depth, start, name = 0, 0, None
    for mark in re.finditer(r"[{};]", source):
        if mark[0] == "{" and depth == 0 and not _OPEN_SCOPE.search(source, start, mark.start()):
            head = source[start : mark.start()]
            depth, name = 1, next(iter(kernel_names(head) or _CALLED.findall(head)), None)
        elif depth:
            depth += (mark[0] == "{") - (mark[0] == "}")
            if depth == 0 and name:
                yield name, source[start : mark.end()]
        if depth == 0:
            start = mark.end()
