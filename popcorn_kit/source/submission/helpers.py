"""A submission's helper modules: the local files that it imports.

Bundling puts them all into one namespace, so each import goes, and `helper.name` becomes `name`.
Binding `helper` to the packed module would take `sys.modules`, which kernelguard counts against a
file.
"""

import ast
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from popcorn_kit.source import server
from popcorn_kit.source.submission.limits import UnusableError, read_bytes
from popcorn_kit.source.submission.liveness import live_nodes
from popcorn_kit.source.submission.scopes import (
    Function,
    declared_global,
    defined,
    imported,
    local_names,
)
from popcorn_kit.source.submission.static_paths import StaticPaths
from popcorn_kit.source.submission.syntax import parse

_MAX_DEPTH = 50
_DEFINITION = re.compile(rb"(?m)^(?:def|class) +(\w+)|^(\w+) *[:=]")
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@dataclass(eq=False)
class Module:
    """One Python file of a submission, and how its imports of the others are rewritten."""

    path: Path
    source: str
    tree: ast.Module
    # The names by which it knows other modules. Each value is a path without a suffix.
    aliases: dict[str, Path] = field(default_factory=dict)
    # The code that replaces an import statement, or an expression such as `helper.name`.
    rewrites: dict[ast.stmt | ast.expr, str] = field(default_factory=dict)
    # What must stand before a top-level statement: other modules, and lines of code.
    before: dict[ast.stmt, list["Module | str"]] = field(default_factory=dict)

    def may_have(self, name: str) -> bool:
        names = defined(self.tree) | imported(self.tree) | declared_global(self.tree)
        return name in names or "*" in names


class ModuleGraph:
    """A submission's main file, and every local module that it can come to import."""

    def __init__(
        self, source: str, path: Path, read: Callable[[Path], str], staged: Mapping[str, Path]
    ) -> None:
        """`staged` has the problem's files, which the server puts beside the submission."""
        self._read, self._staged = read, staged
        self._folders = [path.parent]
        self._depth = 0
        self.modules: dict[Path, Module] = {}
        self.main = self._add(path, source)

    def find(self, name: str) -> Path | None:
        """The local module or package that `import name` means, as a path without a suffix."""
        for stem in (folder / name for folder in self._folders):
            if (file := _file_of(stem)) and self._is_helper(name, file):
                return stem
        if name in server.MODULES or name in server.AMD_PACKAGES:
            return None  # an installed package wins over a folder without an __init__.py
        return next((f / name for f in self._folders if any((f / name).rglob("*.py"))), None)

    def load(self, stem: Path) -> Module | None:
        """The module at `stem`, or None for a package without an `__init__.py`."""
        if (file := _file_of(stem)) is None:
            return None
        return self.modules.get(file.resolve()) or self._add(file, self._read(file))

    def _is_helper(self, name: str, file: Path) -> bool:
        if theirs := self._staged.get(f"{name}.py"):
            # A copy of the problem's utils.py shares definitions with it. The user's own does not.
            ours = _DEFINITION.findall(read_bytes(file))
            return set(ours).isdisjoint(_DEFINITION.findall(theirs.read_bytes()))
        return name == "submission" or name not in server.MODULES

    def _add(self, path: Path, source: str) -> Module:
        if self._depth >= _MAX_DEPTH:
            message = f"Imports nest more than {_MAX_DEPTH} deep at {path}. Flatten them."
            raise UnusableError("local-file", message, path)
        module = self.modules[path.resolve()] = Module(path, source, parse(source, path))
        live = list(live_nodes(module.tree, is_library=self._depth > 0))
        paths = StaticPaths(module.tree, path)
        for node in live:
            match node:
                case ast.Call(ast.Attribute(owner, "insert" | "append"), [*_, entry]):
                    if ast.unparse(owner) == "sys.path" and (folder := paths.local_path(entry)):
                        self._folders.append(folder)
        self._depth += 1
        _Rewriter(self, module, set(live)).rewrite()
        self._depth -= 1
        return module


class _Rewriter:
    """Fills in a module's `aliases`, `rewrites` and `before`."""

    def __init__(self, graph: ModuleGraph, module: Module, live: set[ast.AST]) -> None:
        self._graph, self._module, self._live = graph, module, live

    def rewrite(self) -> None:
        # Imports first, since a function may stand above the import that it uses.
        for visit in (self._rewrite_import, self._rewrite_use):
            for statement in self._module.tree.body:
                self._before = self._module.before.setdefault(statement, [])
                self._walk(statement, visit)
            if not self._module.aliases:
                return

    def _walk(self, top: ast.stmt, visit: Callable[[ast.AST, set[str]], bool]) -> None:
        """Visit the live nodes in order with their local variables, unless `visit` returns True."""
        pending: list[tuple[ast.AST, set[str]]] = [(top, set())]
        while pending:
            node, variables = pending.pop()
            if node not in self._live or visit(node, variables):
                continue
            inner = variables
            body: list[ast.stmt] | list[ast.expr] = []
            if isinstance(node, Function):
                inner = variables | (local_names(node) & defined(node))
                body = node.body if isinstance(node.body, list) else [node.body]
            elif isinstance(node, _Comprehension):
                variables = variables.union(*map(defined, node.generators))
            children = reversed(list(ast.iter_child_nodes(node)))
            pending += [(child, inner if child in body else variables) for child in children]

    def _rewrite_import(self, node: ast.AST, variables: set[str]) -> bool:
        if isinstance(node, ast.Import):
            others = [alias for alias in node.names if not self._import(alias)]
            if others != node.names:
                self._module.rewrites[node] = ast.unparse(ast.Import(others)) if others else ""
        elif isinstance(node, ast.ImportFrom) and (stem := self._open(node.module, node.level)):
            lines = (self._import_from(stem, alias, node, variables) for alias in node.names)
            self._module.rewrites[node] = "; ".join(filter(None, lines))
        return False

    def _import(self, alias: ast.alias) -> bool:
        top = alias.name.partition(".")[0]
        if stem := self._open(alias.name, 0):
            bound = stem if alias.asname else self._graph.find(top)
            self._module.aliases[alias.asname or top] = bound or stem
        return stem is not None

    def _import_from(
        self, stem: Path, alias: ast.alias, node: ast.stmt, variables: set[str]
    ) -> str | None:
        name = alias.asname or alias.name
        if name == "*":
            self._module.aliases |= getattr(self._graph.load(stem), "aliases", {})
        elif submodule := self._submodule(stem, alias.name, node):
            self._module.aliases[name] = submodule
        elif name != (value := self._global_name(stem, alias.name, node, variables)):
            return f"{name} = {value}"
        return None

    def _rewrite_use(self, node: ast.AST, variables: set[str]) -> bool:
        if isinstance(node, ast.expr) and self._module_at(node, variables):
            message = (
                f"The server gets only one file, so the module `{ast.unparse(node)}` will not "
                "exist as a value. Name its members directly."
            )
            raise self._refusal(message, node)
        if isinstance(node, ast.Attribute) and (stem := self._module_at(node.value, variables)):
            if variables and not isinstance(node.ctx, ast.Load):
                message = "Once packed, this would set a local variable. Set it in its own module."
                raise self._refusal(message, node)
            self._module.rewrites[node] = self._global_name(stem, node.attr, node, variables)
            return True
        return False

    def _module_at(self, node: ast.expr, variables: set[str]) -> Path | None:
        """The local module that an expression stands for, if any."""
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            return None if node.id in variables else self._module.aliases.get(node.id)
        if isinstance(node, ast.Attribute) and (stem := self._module_at(node.value, variables)):
            return self._submodule(stem, node.attr, node)
        return None

    def _open(self, dotted: str | None, level: int) -> Path | None:
        """Require a local module and the packages above it. Return None if it is not local."""
        parts = dotted.split(".") if dotted else []
        if level:
            stem = Path(os.path.normpath(Path(self._module.path, *[".."] * level)))
        elif found := self._graph.find(parts.pop(0)):
            stem = found
        else:
            return None
        stems = [stem.joinpath(*parts[:count]) for count in range(len(parts) + 1)]
        if not (_file_of(stems[-1]) or stems[-1].is_dir()):
            return None
        self._before += filter(None, map(self._graph.load, stems[bool(level and parts) :]))
        return stems[-1]

    def _submodule(self, stem: Path, name: str, node: ast.stmt | ast.expr) -> Path | None:
        """The module that `name` is in the module at `stem`, or None for any other member."""
        owner = self._graph.load(stem)
        if owner and name in owner.aliases:
            return owner.aliases[name]
        # A package that imports its own submodule has that name too, but no value for it yet.
        if owner and owner.may_have(name) and not (owner is self._module and _file_of(stem / name)):
            return None
        if not (_file_of(stem / name) or (stem / name).is_dir()):
            raise self._refusal(f"{owner.path if owner else stem} has no `{name}`.", node)
        self._before += filter(None, [self._graph.load(stem / name)])
        return stem / name

    def _global_name(
        self, stem: Path, name: str, node: ast.stmt | ast.expr, variables: set[str]
    ) -> str:
        """How to reach a module's member: by its name, or by another if a variable hides that."""
        if name not in variables:
            return name
        owner = self._graph.load(stem)
        if owner and name in declared_global(owner.tree):
            message = f"Once packed, the variable `{name}` would hide that of {owner.path}."
            raise self._refusal(f"{message} Rename one of them.", node)
        self._before.append(f"{stem.name}__{name} = {name}")
        return f"{stem.name}__{name}"

    def _refusal(self, message: str, node: ast.stmt | ast.expr) -> UnusableError:
        return UnusableError("local-file", message, self._module.path, node.lineno)


def _file_of(stem: Path) -> Path | None:
    files = stem / "__init__.py", stem.parent / f"{stem.name}.py"
    return next((file for file in files if file.is_file()), None)
