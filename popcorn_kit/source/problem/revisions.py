"""A problem's revision. Runs rank together only if the same code judged them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from popcorn_kit.base.hashing import hash_of
from popcorn_kit.model.cases import Spec

# Built-in problems of which only the strict checks have changed: today's hash, and the revision
# that they keep. Their official cases and checkers are the same, so old runs rank with new ones.
_KEPT_REVISIONS = {
    "923e999c": "7eaffdc7",  # prefixsum_v2
    "a5a4808c": "c80e2b9c",  # sort_v2
}


def revision_of(files: Mapping[str, Path], tests: Sequence[Spec]) -> str:
    """A short hash of the code and tests. It ignores blank lines, comment lines and line ends."""
    code = {name: _code_lines(path.name, path.read_bytes()) for name, path in files.items()}
    digest = hash_of(sorted(code.items()), [sorted(case.items()) for case in tests])[:8]
    return _KEPT_REVISIONS.get(digest, digest)


def code_digest(name: str, content: bytes) -> str:
    """A short hash of one file's code, ignoring the same things as `revision_of`."""
    return hash_of(_code_lines(name, content))[:8]


def _code_lines(name: str, content: bytes) -> list[str]:
    lines = map(str.rstrip, content.decode("utf-8-sig", "replace").splitlines())
    comment = "# " if name.endswith(".py") else "//"  # not a #define in a string
    return [line for line in lines if line and not line.lstrip().startswith(comment)]
