"""A problem's revision. Runs rank together only if the same code judged them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from popcorn_kit.base.hashing import hash_of
from popcorn_kit.model.cases import Spec

# The built-in problems as first released. Histories of format 1 give their runs no revision.
_UNNAMED = frozenset({"27b994db", "720e9832", "7ad8f896", "aa670347"})


def revision_of(files: Mapping[str, Path], tests: Sequence[Spec]) -> str:
    """A short hash of the code and the tests. Blank lines, comment lines and line ends are free."""
    code = {name: _code_lines(path.name, path.read_bytes()) for name, path in files.items()}
    digest = hash_of(sorted(code.items()), [sorted(case.items()) for case in tests])[:8]
    return "" if digest in _UNNAMED else digest


def code_digest(name: str, content: bytes) -> str:
    """A short hash of one file's code, with the same things free."""
    return hash_of(_code_lines(name, content))[:8]


def _code_lines(name: str, content: bytes) -> list[str]:
    lines = map(str.rstrip, content.decode("utf-8-sig", "replace").splitlines())
    comment = "# " if name.endswith(".py") else "//"  # not a #define in a string
    return [line for line in lines if line and not line.lstrip().startswith(comment)]
