"""The part of a problem's reference that computes the answer, as the text of a starter."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from popcorn_kit.errors import KitError
from popcorn_kit.rules.content import BANNED_WORD

_TREE_MAP = "from torch.utils._pytree import tree_map_only"
# The server refuses the word even in a comment, and a starter can do without the reference's.
_REFUSED_COMMENT = re.compile(
    rf"(?im)^[ \t]*#.*{BANNED_WORD}.*\n|  +# [^'\"\n]*{BANNED_WORD}[^'\"\n]*$"
)


@dataclass(frozen=True)
class Excerpt:
    import_lines: tuple[str, ...]
    body: str
    name: str  # ref_kernel, or KernelBench's Model

    @property
    def is_model(self) -> bool:
        return self.name == "Model"

    @property
    def imports(self) -> str:
        return "\n".join(self.import_lines)

    def imports_with(self, *lines: str) -> str:
        needed = [*lines] if self.is_model else [*lines, _TREE_MAP]
        first = [line for line in self.import_lines if "__future__" in line]
        return "\n".join(dict.fromkeys([*first, *needed, *self.import_lines]))

    @property
    def as_entry(self) -> str:
        return self._renamed("ModelNew" if self.is_model else "custom_kernel")

    @property
    def as_helper(self) -> str:
        return self.body if self.is_model else self._renamed("in_pytorch")

    def _renamed(self, name: str) -> str:
        return re.sub(rf"\b{self.name}\b", name, self.body)


def excerpt(path: Path, name: str) -> Excerpt | None:
    """The definition of `name` with all that it uses. None if the file has none."""
    try:
        text = decode_source(path.read_bytes())
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(text).body
    except (SyntaxError, ValueError) as error:
        raise KitError(f"{path} is not valid Python: {error}. Mend it first.") from None
    needed, kept = {name}, set()
    while more := [s for s in statements if s not in kept and needed & set(_bound(s))]:
        kept.update(more)
        needed.update(*map(_used, more))
    if not kept:
        return None
    lines, imports, body = text.split("\n"), [], ""
    was_simple = False
    for statement in statements:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            imports += _import_line(statement, needed)
        elif statement in kept:
            decorators = getattr(statement, "decorator_list", [])
            first = min(each.lineno for each in (statement, *decorators))
            is_simple = isinstance(statement, ast.Assign | ast.AnnAssign)
            body += "\n" if is_simple and was_simple else "\n\n\n"
            body += "\n".join(line.rstrip() for line in lines[first - 1 : statement.end_lineno])
            was_simple = is_simple
    return Excerpt(tuple(imports), _REFUSED_COMMENT.sub("", body).strip(), name)


def _import_line(statement: ast.Import | ast.ImportFrom, needed: set[str]) -> list[str]:
    is_future = getattr(statement, "module", None) == "__future__"
    statement.names = [
        alias for alias in statement.names if is_future or _local_name(alias) in {"*", *needed}
    ]
    return [ast.unparse(statement)] if statement.names else []


def _bound(node: ast.AST) -> Iterator[str]:
    """The module's names that a statement gives a value."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield _local_name(node)
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not (isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)):
        for child in ast.iter_child_nodes(node):
            yield from _bound(child)


def _used(node: ast.AST) -> set[str]:
    """The names in it, without the parameters of its functions."""
    if isinstance(node, ast.Name):
        return {node.id}
    if not isinstance(node, ast.FunctionDef):
        return set().union(*map(_used, ast.iter_child_nodes(node)))
    outside = [node.args, *node.decorator_list, *filter(None, [node.returns])]
    parameters = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
    return (set().union(*map(_used, node.body)) - parameters).union(*map(_used, outside))


def _local_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]
