"""Recognising the expressions with which a submission reads and writes local text files."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from popcorn_kit.base.cuda.source_text import SOURCE_SUFFIXES
from popcorn_kit.source.submission.static_paths import StaticPaths
from popcorn_kit.source.submission.syntax import nodes_of


class FileUse:
    """Finds the local files that a module reads and writes."""

    def __init__(self, tree: ast.Module, file: Path, folder: Path) -> None:
        self.paths = StaticPaths(tree, file, folder)
        self._helpers = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
        calls = nodes_of(tree, ast.Call)
        self.written = frozenset(filter(None, map(self._written_by, calls)))
        self.read = frozenset(
            filter(None, (self.read_by(call) or self._opened(call, "r", {}) for call in calls))
        )
        self.include_folders = [folder for call in calls for folder in self._include_folders(call)]
        # The expressions that give cpp_extension.load an existing local source, with its path.
        self.build_sources = {
            entry: path
            for node in calls
            for entry in self._sources_of(node)
            if (path := self.paths.local_path(entry)) and path.is_file()
            if path.suffix.lower() in SOURCE_SUFFIXES and path not in self.written
        }

    def read_by(self, node: ast.AST) -> Path | None:
        """The file whose whole text `node` evaluates to, directly or through a one-line helper."""
        match node:
            case ast.Call(ast.Name(name), [_, *_] as arguments, []) if name in self._helpers:
                helper = self._helpers[name]
                bound = dict(zip((each.arg for each in helper.args.args), arguments, strict=False))
                body = helper.body[1:] if ast.get_docstring(helper) else helper.body
                match body:
                    case [ast.Return(ast.expr() as value)]:
                        return self._read_directly(value, bound)
                    case [ast.With(body=[ast.Return(value)]) as block]:
                        found = self.read_in(block, bound)
                        return found[1] if found and found[0] is value else None
        return self._read_directly(node, {})

    def read_in(
        self, block: ast.With, bound: Mapping[str, ast.expr]
    ) -> tuple[ast.Call, Path] | None:
        """The `f.read()` call and its file, for a one-statement `with open(...) as f`.

        None if `f` has any other use. `bound` maps a helper's parameters to the caller's arguments.
        """
        match block:
            case ast.With(
                [ast.withitem(opening, ast.Name(handle))],
                [ast.Assign() | ast.AnnAssign() | ast.AugAssign() | ast.Return() as statement],
            ) if file := self._opened(opening, "r", bound):
                nodes = list(ast.walk(statement))
                uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == handle]
                if len(uses) == 1 and not any(isinstance(node, ast.JoinedStr) for node in nodes):
                    for node in nodes:
                        if isinstance(node, ast.Call) and ast.unparse(node) == f"{handle}.read()":
                            return node, file
        return None

    def tested_by(self, node: ast.Call) -> Path | None:
        """The local file whose existence the call asks about, if any."""
        match node:
            case ast.Call(ast.Attribute(file, "exists" | "is_file"), []):
                return self.paths.local_path(file)
            case ast.Call(ast.Attribute(_, "exists" | "isfile"), [file]):
                return self.paths.local_path(file)
        return None

    def needed_by(self, node: ast.Call) -> Path | None:
        """The existing local file or folder that the call opens, lists or asks about, if any."""
        match node:
            case ast.Call(ast.Attribute(ast.Name("os"), "listdir" | "scandir"), [folder]):
                found = self.paths.local_path(folder)
            case ast.Call(ast.Attribute(owner, "read_bytes" | "glob" | "rglob" | "iterdir")):
                found = self.paths.local_path(owner)
            case _:
                opened = self._opened(node, "r", {}) or self._opened(node, "rb", {})
                found = opened or self.tested_by(node)
                found = found if found and found.is_file() else None
        return found if found and found.exists() and found not in self.written else None

    def _include_folders(self, call: ast.Call) -> Iterator[Path]:
        """The local folders in a build's `extra_include_paths`, and after `-I` in its flags."""
        for keyword in call.keywords:
            entries = getattr(self.paths.definition(keyword.value), "elts", [])
            if keyword.arg in ("extra_cflags", "extra_cuda_cflags"):
                entries = _after_include_options(entries)
            elif keyword.arg != "extra_include_paths":
                continue
            yield from filter(None, map(self.paths.local_path, entries))

    def _sources_of(self, node: ast.AST) -> list[ast.expr]:
        match node:
            case ast.Call(ast.Name("load") | ast.Attribute(attr="load"), arguments, keywords):
                named = [each.value for each in keywords if each.arg == "sources"]
                for given in map(self.paths.definition, (*arguments[1:2], *named)):
                    return given.elts if isinstance(given, ast.List | ast.Tuple) else [given]
        return []

    def _read_directly(self, node: ast.AST, bound: Mapping[str, ast.expr]) -> Path | None:
        match node:
            case ast.Call(ast.Attribute(file, "read_text")):
                return self.paths.local_path(file, bound)
            case ast.Call(ast.Attribute(opening, "read"), [], []):
                return self._opened(opening, "r", bound)
        return None

    def _written_by(self, node: ast.AST) -> Path | None:
        match node:
            case ast.Call(ast.Attribute(file, "write_text" | "write_bytes")):
                return self.paths.local_path(file)
        return self._opened(node, "w", {}) or self._opened(node, "wb", {})

    def _opened(self, node: ast.AST, mode: str, bound: Mapping[str, ast.expr]) -> Path | None:
        """The local file that `node` opens, if it is an `open` call with this mode."""
        match node:
            case ast.Call(ast.Name("open"), [file, *rest], keywords) | ast.Call(
                ast.Attribute(file, "open"), rest, keywords
            ):
                given = [*rest[:1], *(each.value for each in keywords if each.arg == "mode")]
                actual_mode = getattr(given[0], "value", None) if given else "r"
                if actual_mode in (mode, f"{mode}t"):
                    return self.paths.local_path(file, bound)
        return None


def _after_include_options(flags: Sequence[ast.expr]) -> Iterator[ast.expr]:
    for flag, following in zip(flags, [*flags[1:], None], strict=False):
        match flag:
            case ast.Constant("-I") if following:
                yield following
            case ast.BinOp(ast.Constant("-I"), ast.Add(), folder):
                yield folder
            case ast.JoinedStr([ast.Constant("-I"), *parts]):
                yield ast.JoinedStr(parts)
