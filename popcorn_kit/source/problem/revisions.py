"""A problem's revision. Runs rank together only if the same code judged them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from popcorn_kit.base.hashing import hash_of
from popcorn_kit.model.cases import Spec

# The built-in problems as first released. Histories of format 1 give their runs no revision.
_UNNAMED = frozenset({"27b994db", "720e9832", "7ad8f896", "aa670347"})


def revision_of(files: Mapping[str, Path], tests: Sequence[Spec]) -> str:
    """A short hash of the code and the tests. Blank lines, comment lines and line ends are free."""
    code = {name: _code_lines(path) for name, path in files.items()}
    digest = hash_of(sorted(code.items()), [sorted(case.items()) for case in tests])[:8]
    return "" if digest in _UNNAMED else digest


def _code_lines(path: Path) -> list[str]:
    lines = map(str.rstrip, path.read_text("utf-8-sig", "replace").splitlines())
    comment = "# " if path.suffix == ".py" else "//"  # not a #define in a string
    return [line for line in lines if line and not line.lstrip().startswith(comment)]
