"""Making one text out of a submission and the files that it reads."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from popcorn_kit.submission.headers import is_directive
from popcorn_kit.submission.includes import IncludeExpander
from popcorn_kit.submission.limits import (
    MAX_BYTES,
    UnusableError,
    clean_text,
    read_bytes,
    too_large,
)
from popcorn_kit.submission.literals import literal
from popcorn_kit.submission.static_paths import StaticPaths

SOURCE_SUFFIXES = (".cu", ".cuh", ".cpp", ".cc", ".c", ".h", ".hpp", ".inl", ".ptx")
HOW_TO_READ = 'Path(__file__).with_name("kernel.cu").read_text()'


@dataclass(frozen=True)
class Bundle:
    text: str
    python_lines: tuple[int, ...]  # for each line of `text`, the line of the .py it comes from
    inlined: dict[Path, str]


@dataclass(frozen=True, order=True)
class _Edit:
    start: int
    end: int
    text: str


def bundle(source: str, tree: ast.Module, path: Path) -> Bundle:
    bundler = _Bundler(source, tree, path)
    text, python_lines = _apply(source.encode(), sorted(bundler.edits(tree)))
    if len(text.encode()) > MAX_BYTES:
        raise too_large(path)
    return Bundle(text, python_lines, bundler.inlined)


class _Bundler:
    def __init__(self, source: str, tree: ast.Module, path: Path) -> None:
        self.inlined: dict[Path, str] = {}
        self._path = path
        self._lines = source.split("\n")
        # The ast module counts columns in bytes.
        self._starts = [0, *accumulate(len(line.encode()) + 1 for line in self._lines)]
        self._paths = StaticPaths(tree, path)
        self._search = [
            folder
            for node in ast.walk(tree)
            if isinstance(node, ast.keyword) and node.arg == "extra_include_paths"
            for entry in getattr(node.value, "elts", [])
            if (folder := self._paths.local_path(entry))
        ]

    def edits(self, tree: ast.Module) -> Iterator[_Edit]:
        pending: list[ast.AST] = [tree]
        while pending:
            node = pending.pop()
            if edits := self._edits_at(node):
                yield from edits
            elif not isinstance(node, ast.JoinedStr):  # a literal cannot be nested in one
                pending.extend(ast.iter_child_nodes(node))

    def _edits_at(self, node: ast.AST) -> list[_Edit]:
        match node:
            case ast.Call(ast.Attribute(file, "read_text")):
                return self._inline(node, self._paths.local_path(file))
            case ast.Call(ast.Attribute(opening, "read"), [], []):
                return self._inline(node, self._opened(opening))
            case ast.With(
                [ast.withitem(opening, ast.Name(handle))],
                [ast.Assign() | ast.AnnAssign() | ast.AugAssign() | ast.Return() as statement],
            ):
                return self._inline_with(node, statement, handle, self._opened(opening))
            case ast.Constant(str(text)):
                expanded = self._expand(text, self._path.parent) if "include" in text else text
                continued = self._lines[node.lineno : node.end_lineno]
                if expanded != text or any(map(is_directive, continued)):
                    return [self._replace(node, literal(expanded))]
        return []

    def _inline_with(
        self, block: ast.With, statement: ast.stmt, handle: str, file: Path | None
    ) -> list[_Edit]:
        """`with open(...) as f: SOURCE = f.read()` becomes its one statement."""
        nodes = list(ast.walk(statement))
        uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == handle]
        reads = [
            node
            for node in nodes
            if isinstance(node, ast.Call) and ast.unparse(node) == f"{handle}.read()"
        ]
        nested = any(isinstance(node, ast.JoinedStr) for node in nodes)
        if nested or len(uses) != 1 or not reads or not (edits := self._inline(reads[0], file)):
            return []
        return [_Edit(self._start(block), self._start(statement), ""), *edits]

    def _opened(self, node: ast.expr) -> Path | None:
        """The file that `node` opens for reading text."""
        match node:
            case ast.Call(ast.Name("open"), [file, *rest], keywords) | ast.Call(
                ast.Attribute(file, "open"), rest, keywords
            ):
                modes = [*rest[:1], *(each.value for each in keywords if each.arg == "mode")]
                if all(getattr(mode, "value", None) in ("r", "rt") for mode in modes):
                    return self._paths.local_path(file)
        return None

    def _inline(self, node: ast.expr, file: Path | None) -> list[_Edit]:
        if file is None:
            return []
        is_source = file.suffix.lower() in SOURCE_SUFFIXES
        if not file.is_file():
            if is_source:
                raise UnusableError("local-file", _missing(file), self._path, node.lineno)
            return []
        text = self._read(file)
        return [
            self._replace(node, literal(self._expand(text, file.parent) if is_source else text))
        ]

    def _expand(self, text: str, folder: Path) -> str:
        return IncludeExpander(self._read, self._search).expand(text, folder)

    def _read(self, file: Path) -> str:
        if file not in self.inlined:
            self.inlined[file] = clean_text(read_bytes(file), file)
        return self.inlined[file]

    def _start(self, node: ast.expr | ast.stmt) -> int:
        return self._starts[node.lineno - 1] + node.col_offset

    def _replace(self, node: ast.expr, text: str) -> _Edit:
        assert node.end_lineno is not None and node.end_col_offset is not None
        end = self._starts[node.end_lineno - 1] + node.end_col_offset
        return _Edit(self._start(node), end, text)


def _missing(file: Path) -> str:
    twins = [
        other.name for other in file.parent.glob("*") if other.name.lower() == file.name.lower()
    ]
    remedy = (
        f"Mind the letter case: there is {twins[0]}." if twins else "Create it or mend the name."
    )
    return f"This line reads {file}, which does not exist. {remedy}"


def _apply(source: bytes, edits: list[_Edit]) -> tuple[str, tuple[int, ...]]:
    pieces, origins, position, line = [], [1], 0, 1
    for edit in [*edits, _Edit(len(source), len(source), "")]:
        kept = source[position : edit.start].decode()
        origins += range(line + 1, line + 1 + kept.count("\n"))
        line += kept.count("\n")
        origins += [line] * edit.text.count("\n")
        line += source.count(b"\n", edit.start, edit.end)
        pieces += [kept, edit.text]
        position = edit.end
    return "".join(pieces), tuple(origins)
