"""Finding a submission's helper modules: the local files that it may import."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from glob import escape
from pathlib import Path

from popcorn_kit.source import server
from popcorn_kit.source.submission.imported_names import (
    LOADER,
    absolute_name,
    imported_names,
    is_under,
    module_argument,
    package_of,
    packed_module,
    packed_names,
)
from popcorn_kit.source.submission.limits import read_bytes
from popcorn_kit.source.submission.liveness import live_nodes
from popcorn_kit.source.submission.rewriting import Code
from popcorn_kit.source.submission.static_paths import StaticPaths
from popcorn_kit.source.submission.syntax import all_nodes

_DEFINITION = re.compile(rb"(?m)^(?:def|class) +(\w+)|^(\w+) *[:=]")
_MODULE_NAME = re.compile(r"\.*\w{1,200}(?:\.\w{1,200})*")


@dataclass(frozen=True)
class Module:
    """One Python file of a submission, or a folder that is a package without an `__init__.py`."""

    name: str  # as `import` spells it; "" for the main file
    path: Path
    code: Code

    @property
    def is_package(self) -> bool:
        return bool(self.name) and self.path.name == "__init__.py"


class ModuleGraph:
    """A submission's main file, and every local module that it may import."""

    def __init__(
        self,
        source: str,
        path: Path,
        read: Callable[[Path], str],
        staged: Mapping[str, Path],
        installed: frozenset[str] = server.MODULES,
    ) -> None:
        """`staged` has the problem's files, which the server puts beside the submission."""
        self._read, self._staged, self._installed = read, staged, installed
        self._folders = [path.parent]
        self.main = Module("", path, Code.of_file(source, path))
        self.helpers: dict[str, Module] = {}
        # For the main file, and for a helper whose name another module has on the server.
        self.new_names: dict[str, str] = {}
        self._packed = packed_names(self.main.code.tree) if LOADER in source else set()
        found = None
        # A later module may add to sys.path, where an earlier one's function then finds more.
        while found != (found := (len(self._folders), len(self.new_names))):
            self._pending = [self.main, *self.helpers.values()]
            while self._pending:
                self._follow_imports(self._pending.pop(0))

    def _follow_imports(self, module: Module) -> None:
        tree, package = module.code.tree, package_of(module.name, module.is_package)
        is_library = module is not self.main or "submission" in self.new_names.values()
        own = [s for s in tree.body if not packed_module(s) and getattr(s, "name", "") != LOADER]
        for node in live_nodes(ast.Module(own, []), is_library=is_library):
            self._follow_search_path(node, module)
            if not isinstance(node, ast.Import | ast.ImportFrom | ast.Call):
                continue
            for name in imported_names(node, package):
                self._add(name, module, node)
            argument = module_argument(node)
            if argument and not isinstance(argument, ast.Constant):
                self._add_computed(argument, module, package)

    def _follow_search_path(self, node: ast.AST, module: Module) -> None:
        match node:
            case ast.Call(
                ast.Attribute(ast.Attribute(ast.Name(), "path"), "insert" | "append" | "extend"),
                [*_, added],
            ):
                entries = getattr(added, "elts", [added])
            case ast.Assign([target], value) | ast.AugAssign(target, _, value) if _is_search_path(
                target
            ):
                entries = [each for part in ast.walk(value) for each in getattr(part, "elts", ())]
            case _:
                return
        paths = StaticPaths(module.code.tree, module.path, self.main.path.parent)
        for folder in map(paths.local_path, entries):
            if folder and folder.resolve() not in map(Path.resolve, self._folders):
                self._folders.append(folder)

    def _add(self, name: str, importer: Module, node: ast.stmt | ast.expr) -> None:
        """Add the module, if it is local. Its package has been added before."""
        package, _, last = name.rpartition(".")
        if name in self.helpers or is_under(name, self._packed):
            return
        if not package:
            stem = self._find(name, importer, node)
        elif not ((owner := self.helpers.get(package)) and owner.is_package):
            return
        elif last == "*":  # which imports the submodules that `__all__` names
            for each in _names_in_strings(owner):
                self._add(f"{package}.{each}", importer, node)
            return
        else:
            stem = owner.path.parent / last
        if stem is None or not ((file := _file_of(stem)) or stem.is_dir()):
            return
        if not package and file and file.resolve() == self.main.path.resolve():
            self.new_names[name] = "submission"
            return
        path = file or stem / "__init__.py"
        module = Module(name, path, Code.of_file(self._read(file) if file else "", path))
        self.helpers[name] = module
        self._pending.append(module)
        if name in self._installed or f"{name}.py" in self._staged:
            self.new_names[name] = f"own_{name}"

    def _add_computed(self, argument: ast.expr, module: Module, package: str) -> None:
        """Add the modules that a computed name may mean: any string, or any with its prefix."""
        names = set(_names_in_strings(module))
        start = StaticPaths(module.code.tree, module.path, module.path.parent).definition(argument)
        while isinstance(start, ast.BinOp | ast.JoinedStr):
            start = (
                start.left
                if isinstance(start, ast.BinOp)
                else next(iter(start.values), ast.Name(""))
            )
        if isinstance(start, ast.Constant) and (prefix := re.match(r"[\w.]+", str(start.value))):
            full = absolute_name(f"{prefix[0]}*", package)
            pattern = escape(full[:-1]).replace(".", "/") + "*.py"
            for folder in self._folders if full else ():
                files = (file.relative_to(folder).with_suffix("") for file in folder.glob(pattern))
                names.update(".".join(file.parts).removesuffix(".__init__") for file in files)
        for name in sorted(names - self._installed):
            for each in imported_names(ast.Import([ast.alias(name)]), package):
                self._add(each, module, argument)

    def _find(self, name: str, importer: Module, node: ast.stmt | ast.expr) -> Path | None:
        """The local module or package that `import name` means, as a path without a suffix."""
        stems = [folder / name for folder in self._folders]
        files = {s: f for s in stems if (f := _file_of(s)) and self._is_helper(name, f, importer)}
        if len(files) > 1:
            first, second, *_ = files.values()
            message = f"`{name}` may mean {first} or {second}, as sys.path has it. Rename one."
            raise importer.code.refusal(message, node)
        if files or name in self._installed or name in server.AMD_PACKAGES:
            # An installed package wins over a folder without an __init__.py.
            return next(iter(files), None)
        return next((stem for stem in stems if any(stem.rglob("*.py"))), None)

    def _is_helper(self, name: str, file: Path, importer: Module) -> bool:
        theirs = self._staged.get(f"{name}.py")
        if not theirs and (name == "submission" or name not in self._installed):
            return True
        ours = _definitions(file)
        if theirs:
            # A file is only a copy of the problem's if it shares definitions and adds no used one.
            only_ours = ours - _definitions(theirs)
            return only_ours == ours or not only_ours.isdisjoint(
                _members_used(importer.code.tree, name)
            )
        # A local triton.py may be unrelated. It is a helper only if it defines an imported name.
        is_neighbour = "custom_kernel" in ours or file == importer.path
        return not (is_neighbour or ours.isdisjoint(_members_used(importer.code.tree, name)))


def _is_search_path(target: ast.expr) -> bool:
    match target.value if isinstance(target, ast.Subscript) else target:
        case ast.Attribute(ast.Name("sys"), "path"):
            return True
    return False


def _definitions(file: Path) -> set[str]:
    return {b"".join(each).decode() for each in _DEFINITION.findall(read_bytes(file))}


def _members_used(tree: ast.Module, module: str) -> Iterator[str]:
    aliases = [node for node in all_nodes(tree) if isinstance(node, ast.alias)]
    known_as = {alias.asname or module for alias in aliases if alias.name == module}
    for node in all_nodes(tree):
        match node:
            case ast.ImportFrom(name, names) if name == module:
                yield from (alias.name for alias in names)
            case ast.Attribute(ast.Name(owner), member) if owner in known_as:
                yield member


def _names_in_strings(module: Module) -> list[str]:
    texts = (n.value for n in all_nodes(module.code.tree) if isinstance(n, ast.Constant))
    return [text for text in texts if isinstance(text, str) and _MODULE_NAME.fullmatch(text)]


def _file_of(stem: Path) -> Path | None:
    files = stem / "__init__.py", stem.parent / f"{stem.name}.py"
    return next((file for file in files if file.is_file()), None)
