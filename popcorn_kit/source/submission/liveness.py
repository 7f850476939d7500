"""Finding the code of a submission that can run, and whose errors would not be caught."""

import ast
from collections.abc import Iterator
from typing import TypeGuard

_NEVER_TRUE = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")


def is_never_true(node: ast.AST) -> TypeGuard[ast.If]:
    """Whether this is an `if` whose body does not run when the file is imported."""
    return isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_TRUE


def live_nodes(
    tree: ast.Module, errors: tuple[str, ...] = (), *, is_library: bool = False
) -> Iterator[ast.AST]:
    """The reachable nodes, except those in a `try` or `suppress` that catches one of `errors`.

    Any function of a library may be called. In another file, only `custom_kernel` is.
    """
    unused = {
        node.name: node
        for node in tree.body
        if isinstance(node, ast.FunctionDef)
        and node.name != "custom_kernel"
        and not (node.decorator_list or is_library)
    }
    pending: list[ast.AST] = [node for node in reversed(tree.body) if node not in unused.values()]
    while pending:
        node = pending.pop()
        yield node
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Name) and node.id in unused:
            children = [unused.pop(node.id)]
        elif is_never_true(node):
            children = list(node.orelse)
        elif errors and _catches(node, errors):
            children = [child for child in children if child not in getattr(node, "body", [])]
        pending += reversed(children)


def _catches(node: ast.AST, errors: tuple[str, ...]) -> bool:
    if isinstance(node, ast.Try):
        handlers = [each for each in node.handlers if not isinstance(each.body[-1], ast.Raise)]
        caught = [ast.unparse(each.type) if each.type else "Exception" for each in handlers]
    elif isinstance(node, ast.With):
        caught = [text for item in node.items if "suppress(" in (text := ast.unparse(item))]
    else:
        return False
    return any(name in text for text in caught for name in (*errors, "Exception"))
