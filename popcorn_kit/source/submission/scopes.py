"""The names that a Python scope binds."""

import ast
from collections.abc import Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a scope, without those inside its functions, classes and comprehensions."""
    for child in ast.iter_child_nodes(scope):
        yield child
        if not isinstance(child, Function | ast.ClassDef | ast.comprehension):
            yield from own_nodes(child)


def defined_by(node: ast.AST) -> str | None:
    """The name that a node binds, unless it does so by an import."""
    match node:
        case ast.Name(name, ast.Store()) | ast.arg(name) | ast.ExceptHandler(name=str(name)):
            return name
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return name
    return None


def defined(scope: ast.AST) -> set[str]:
    return set(filter(None, map(defined_by, own_nodes(scope))))


def imported(scope: ast.AST) -> set[str]:
    aliases = (node for node in own_nodes(scope) if isinstance(node, ast.alias))
    return {alias.asname or alias.name.partition(".")[0] for alias in aliases}


def declared_global(scope: ast.AST) -> set[str]:
    """The names in the `global` statements of a scope and of all those inside it."""
    return {name for node in ast.walk(scope) if isinstance(node, ast.Global) for name in node.names}


def local_names(scope: ast.AST) -> set[str]:
    declared = (node.names for node in own_nodes(scope) if isinstance(node, ast.Global))
    return (defined(scope) | imported(scope)).difference(*declared)
