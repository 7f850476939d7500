"""Finding the top-level statements of a Python module that a name depends on."""

import ast
from collections.abc import Iterator, Sequence


def reached(statements: Sequence[ast.stmt], name: str) -> tuple[set[ast.stmt], set[str]]:
    """The statements that `name` depends on, directly or not, and all the names that they use."""
    names, kept = {name}, set()
    while more := [s for s in statements if s not in kept and names & set(_bound_names(s))]:
        kept.update(more)
        names.update(*map(_used_names, more))
    return kept, names


def _bound_names(node: ast.AST) -> Iterator[str]:
    """The module-level names that a statement binds."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield local_name(node)
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not (isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)):
        for child in ast.iter_child_nodes(node):
            yield from _bound_names(child)


def _used_names(node: ast.AST) -> set[str]:
    """The names that appear in a node, except the parameters of its functions."""
    if isinstance(node, ast.Name):
        return {node.id}
    if not isinstance(node, ast.FunctionDef):
        return set().union(*map(_used_names, ast.iter_child_nodes(node)))
    outside = [node.args, *node.decorator_list, *filter(None, [node.returns])]
    parameters = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
    return (set().union(*map(_used_names, node.body)) - parameters).union(
        *map(_used_names, outside)
    )


def local_name(alias: ast.alias) -> str:
    """The name that an import binds: `np` for `numpy as np`, and `os` for `os.path`."""
    return alias.asname or alias.name.partition(".")[0]
