"""Which of a Python module's statements one of its names depends on."""

import ast
from collections.abc import Iterator, Sequence


def reached(statements: Sequence[ast.stmt], name: str) -> tuple[set[ast.stmt], set[str]]:
    """Those statements, and all the names that they use."""
    names, kept = {name}, set()
    while more := [s for s in statements if s not in kept and names & set(_bound(s))]:
        kept.update(more)
        names.update(*map(_used, more))
    return kept, names


def _bound(node: ast.AST) -> Iterator[str]:
    """The module's names that a statement gives a value."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield local_name(node)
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


def local_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]
