"""Working out, without running a submission, which files its expressions name."""

import ast
import os
from collections import Counter
from collections.abc import Callable, Mapping
from copy import copy
from pathlib import Path

from popcorn_kit.source.submission.syntax import nodes_of

# Each takes its receiver, if it is a method, and then its arguments.
_OPERATIONS: dict[str, Callable[..., object]] = {
    "Path": Path,
    "str": str,
    "fspath": str,
    "as_posix": str,
    "resolve": str,
    "absolute": str,
    "abspath": str,
    "realpath": str,
    "join": Path,
    "joinpath": Path,
    "dirname": lambda path: _ancestor(path, 1),
    "with_name": lambda path, name: Path(path).with_name(name),
    "with_suffix": lambda path, suffix: Path(path).with_suffix(suffix),
}
_MODULES = ("os", "os.path", "osp", "path", "pathlib")


class StaticPaths:
    """Evaluates pathlib and os.path expressions over `__file__`, literals and constant names."""

    def __init__(self, tree: ast.Module, file: Path, folder: Path) -> None:
        """`folder` holds the main file. Relative paths in every module start from there."""
        self._file, self._folder = os.path.relpath(file, folder), folder
        bindings = Counter(
            node.arg if isinstance(node, ast.arg) else node.id
            for node in nodes_of(tree, ast.arg, ast.Name)
            if isinstance(node, ast.arg) or isinstance(node.ctx, ast.Store)
        )
        self._constants = {
            target.id: node.value
            for node in nodes_of(tree, ast.Assign, ast.AnnAssign)
            if node.value
            for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
            if isinstance(target, ast.Name) and bindings[target.id] == 1
        }

    def local_path(self, node: ast.expr, bound: Mapping[str, ast.expr] = {}) -> Path | None:
        """The path that `node` evaluates to, or None if it is unknown or absolute."""
        scope = copy(self)
        scope._constants = {**self._constants, **bound}
        try:
            value = scope._value(node)
        except (ValueError, TypeError, IndexError, RecursionError):
            return None
        if Path(value).is_absolute() or "\0" in value:
            return None
        return Path(os.path.normpath(self._folder / value))

    def definition(self, node: ast.expr) -> ast.expr:
        """The value of a name that is assigned once, or else the node itself."""
        return self._constants.get(node.id, node) if isinstance(node, ast.Name) else node

    def _value(self, node: ast.expr) -> str:
        """Evaluate a path expression, relative to the submission's folder, or raise ValueError."""
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.Name("__file__"):
                return self._file
            case ast.Name(name) if name in self._constants:
                return self._value(self._constants[name])
            case ast.BinOp(left, ast.Div(), right):
                return str(Path(self._value(left), self._value(right)))
            case ast.BinOp(left, ast.Add(), right):
                return self._value(left) + self._value(right)
            case ast.JoinedStr(parts):
                return "".join(map(self._value, parts))
            case ast.FormattedValue(value, -1, None):
                return self._value(value)
            case ast.Attribute(value, "parent"):
                return _ancestor(self._value(value), 1)
            case ast.Subscript(ast.Attribute(value, "parents"), ast.Constant(int(index))):
                return _ancestor(self._value(value), index + 1)
            case ast.Call(ast.Name(name), arguments, []) if name in _OPERATIONS:
                return self._apply(name, arguments)
            case ast.Call(ast.Attribute(owner, name), arguments, []) if name in _OPERATIONS:
                receiver = [] if ast.unparse(owner) in _MODULES else [owner]
                return self._apply(name, [*receiver, *arguments])
        raise ValueError("not a static path")

    def _apply(self, name: str, arguments: list[ast.expr]) -> str:
        return str(_OPERATIONS[name](*map(self._value, arguments)))


def _ancestor(path: str, levels: int) -> str:
    return os.path.normpath(Path(path, *[".."] * levels))
