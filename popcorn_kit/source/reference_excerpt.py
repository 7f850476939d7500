"""Extracting the code that computes the answer from a problem's reference, for use in a starter."""

import ast
import re
import warnings
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from popcorn_kit.errors import KitError
from popcorn_kit.source.dependencies import local_name, reached
from popcorn_kit.source.rules.content import BANNED_WORD

_TREE_MAP = "from torch.utils._pytree import tree_map_only"
# The server refuses the banned word even in a comment, so comments that contain it are dropped.
_REFUSED_COMMENT = re.compile(
    rf"(?im)^[ \t]*#.*{BANNED_WORD}.*\n|  +# [^'\"\n]*{BANNED_WORD}[^'\"\n]*$"
)


@dataclass(frozen=True)
class Excerpt:
    """The reference's entry point, with the definitions and imports that it needs."""

    import_lines: tuple[str, ...]
    body: str
    name: str  # a function, or KernelBench's Model

    @property
    def is_model(self) -> bool:
        return self.name == "Model"

    @property
    def imports(self) -> str:
        return "\n".join(self.import_lines)

    def imports_with(self, *lines: str) -> str:
        """The import block of a starter that also needs `lines`, without duplicates."""
        needed = [*lines] if self.is_model else [*lines, _TREE_MAP]
        first = [line for line in self.import_lines if "__future__" in line]
        return "\n".join(dict.fromkeys([*first, *needed, *self.import_lines]))

    @property
    def as_entry(self) -> str:
        """The body, with the reference renamed to be the submission's entry point."""
        entries = {"Model": "ModelNew", "run": "run"}
        return self._renamed(entries.get(self.name, "custom_kernel"))

    @property
    def as_helper(self) -> str:
        """The body, named so that the starter's own entry point can call it."""
        return self.body if self.is_model else self._renamed("in_pytorch")

    def _renamed(self, name: str) -> str:
        return re.sub(rf"\b{self.name}\b", name, self.body)


def excerpt(path: Path, name: str) -> Excerpt | None:
    """The definition of `name` and all that it uses, or None if the file does not define it."""
    try:
        return excerpt_of_text(decode_source(path.read_bytes()), name)
    except (SyntaxError, ValueError) as error:
        raise KitError(f"{path} is not valid Python: {error}. Fix it first.") from None


def excerpt_of_text(text: str, name: str) -> Excerpt | None:
    with warnings.catch_warnings(action="ignore"):
        statements = ast.parse(text).body
    kept, needed = reached(statements, name)
    if not kept:
        return None
    lines = text.split("\n")
    imports, body = [], ""
    was_assignment = False
    for statement in statements:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            imports += _import_line(statement, needed)
        elif statement in kept:
            decorators = getattr(statement, "decorator_list", [])
            first = min(each.lineno for each in (statement, *decorators))
            is_assignment = isinstance(statement, ast.Assign | ast.AnnAssign)
            body += "\n" if is_assignment and was_assignment else "\n\n\n"
            body += "\n".join(line.rstrip() for line in lines[first - 1 : statement.end_lineno])
            was_assignment = is_assignment
    return Excerpt(tuple(imports), _REFUSED_COMMENT.sub("", body).strip(), name)


def _import_line(statement: ast.Import | ast.ImportFrom, needed: set[str]) -> list[str]:
    """The import reduced to the needed names, as a list of one line or none."""
    is_future = getattr(statement, "module", None) == "__future__"
    statement.names = [
        alias for alias in statement.names if is_future or local_name(alias) in {"*", *needed}
    ]
    return [ast.unparse(statement)] if statement.names else []
