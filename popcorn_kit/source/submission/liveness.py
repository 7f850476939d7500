"""Finding the code of a submission that can run, and whose errors would not be caught."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeGuard

from popcorn_kit.source.submission.imported_names import imported_names, package_of, packed_module

_NEVER_TRUE = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")


def is_never_true(node: ast.AST) -> TypeGuard[ast.If]:
    """Whether this is an `if` whose body does not run when the file is imported."""
    return isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_TRUE


def live_nodes(
    tree: ast.Module, errors: tuple[str, ...] = (), *, is_library: bool = False
) -> Iterator[ast.AST]:
    """The reachable nodes, except those in a `try` or `suppress` that catches one of `errors`.

    Any function of a library may be called. In another file, only `custom_kernel` is. A packed
    module is reached by an import of it.
    """
    used = {"custom_kernel"}
    # Definitions that nothing has used yet, by name, each with the package that it is in.
    waiting: dict[str, list[tuple[ast.AST, str]]] = defaultdict(list)
    pending: list[tuple[ast.AST, str]] = []

    def enter(statements: list[ast.stmt], package: str) -> None:
        for node in reversed(statements):
            name = None
            if packed := packed_module(node):
                name = f"import {packed[0]}"
            elif isinstance(node, ast.FunctionDef) and not (node.decorator_list or is_library):
                name = node.name
            (pending if name is None or name in used else waiting[name]).append((node, package))

    enter(tree.body, "")
    while pending:
        node, package = pending.pop()
        yield node
        if isinstance(node, ast.FunctionDef) and (packed := packed_module(node)):
            enter(node.body, package_of(*packed))
            continue
        for name in _names_used(node, package):
            used.add(name)
            pending += waiting.pop(name, ())
        children = list(ast.iter_child_nodes(node))
        if is_never_true(node):
            children = list(node.orelse)
        elif errors and _catches(node, errors):
            children = [child for child in children if child not in getattr(node, "body", [])]
        pending += [(child, package) for child in reversed(children)]


def _names_used(node: ast.AST, package: str) -> list[str]:
    if isinstance(node, ast.Name):
        return [node.id]
    if isinstance(node, ast.Attribute):
        return [node.attr]
    if isinstance(node, ast.alias):
        return [node.name] if node.asname else []
    if isinstance(node, ast.Import | ast.ImportFrom | ast.Call):
        return [f"import {name}" for name in imported_names(node, package)]
    return []


def _catches(node: ast.AST, errors: tuple[str, ...]) -> bool:
    if isinstance(node, ast.Try):
        handlers = [each for each in node.handlers if not isinstance(each.body[-1], ast.Raise)]
        caught = [ast.unparse(each.type) if each.type else "Exception" for each in handlers]
    elif isinstance(node, ast.With):
        caught = [text for item in node.items if "suppress(" in (text := ast.unparse(item))]
    else:
        return False
    return any(name in text for text in caught for name in (*errors, "Exception"))
