"""Replacing the code with which a module reads local files by those files' text."""

import ast
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import accumulate, chain
from pathlib import Path

from popcorn_kit.base.cuda.source_text import SOURCE_SUFFIXES
from popcorn_kit.source.submission.file_use import FileUse
from popcorn_kit.source.submission.headers import is_directive
from popcorn_kit.source.submission.helpers import Module
from popcorn_kit.source.submission.includes import IncludeExpander
from popcorn_kit.source.submission.limits import UnusableError
from popcorn_kit.source.submission.literals import literal
from popcorn_kit.source.submission.liveness import live_nodes

FILE_ERRORS = ("FileNotFoundError", "OSError")
HOW_TO_READ = 'Path(__file__).with_name("kernel.cu").read_text()'
_FIELD = "\udfff"  # a placeholder for an f-string field; no UTF-8 file can contain it
# The path depends on the text alone, so the server's later phases reuse its first build.
_AS_FILE = '''def _as_file(name, text):
    """Write an inlined source for cpp_extension.load, and return its path."""
    import hashlib, os, pathlib, tempfile

    digest = hashlib.sha256(text.encode()).hexdigest()[:16]
    path = pathlib.Path(tempfile.gettempdir(), f"inlined-sources-{os.getuid()}", digest, name)
    if not (path.is_file() and path.read_bytes() == text.encode()):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(text.encode())
        draft.replace(path)
    return str(path)


'''


@dataclass(frozen=True)
class Replacement:
    """New text for a span of a file's bytes."""

    start: int
    end: int
    text: str
    is_read: bool = False  # whether it replaces code that reads a file


class Inliner:
    """Finds the edits with which one module needs no other file."""

    def __init__(self, module: Module, read: Callable[[Path], str]) -> None:
        source, tree = module.source, module.tree
        self._module, self._read, self._path = module, read, module.path
        self.files = FileUse(tree, module.path)
        self._lines = source.split("\n")
        # The ast module counts columns in bytes.
        self._line_starts = [0, *accumulate(len(line.encode()) + 1 for line in self._lines)]
        self._live = set(live_nodes(tree, FILE_ERRORS))
        self._escapes = _template_escapes(tree)
        self._include_folders = [
            folder
            for node in ast.walk(tree)
            if isinstance(node, ast.keyword) and node.arg == "extra_include_paths"
            for entry in getattr(node.value, "elts", [])
            if (folder := self.files.paths.local_path(entry))
        ]

    def edits(self) -> list[Replacement]:
        edits = list(self._inlined_files())
        inside_fstrings = {
            inner
            for node in ast.walk(self._module.tree)
            if isinstance(node, ast.JoinedStr)
            for inner in ast.walk(node)
        }
        rewritten = [
            self.replace(node, text or ("" if self._stands_alone(node) else "pass"))
            for node, text in self._module.rewrites.items()
            if node not in inside_fstrings
        ]
        return edits + [r for r in rewritten if not any(e.start <= r.start < e.end for e in edits)]

    def before(self, statement: ast.stmt, text: str) -> Replacement:
        """The edit that puts whole lines above a top-level statement."""
        line = min(each.lineno for each in [statement, *getattr(statement, "decorator_list", [])])
        for earlier in reversed(self._module.tree.body):  # statements may share a line
            if earlier.lineno < line <= (earlier.end_lineno or 0):
                line = earlier.lineno
        return Replacement(self._line_starts[line - 1], self._line_starts[line - 1], text)

    def _stands_alone(self, node: ast.stmt | ast.expr) -> bool:
        return node.col_offset == 0 and ";" not in self._lines[(node.end_lineno or 0) - 1]

    def _inlined_files(self) -> Iterator[Replacement]:
        tree, sources = self._module.tree, self.files.build_sources
        if users := [each for each in tree.body if not sources.keys().isdisjoint(ast.walk(each))]:
            yield self.before(users[0], _AS_FILE)
        pending: list[ast.AST] = [tree]
        while pending:
            node = pending.pop()
            if isinstance(node, ast.expr) and node in sources:
                text = literal(self._text_of(sources[node], node) or "")
                yield self.replace(node, f"_as_file({sources[node].name!r}, {text})", is_read=True)
            elif edits := self._edits_at(node):
                yield from edits
            elif not isinstance(node, ast.JoinedStr):  # a literal cannot be put inside an f-string
                pending.extend(ast.iter_child_nodes(node))

    def _edits_at(self, node: ast.AST) -> list[Replacement]:
        match node:
            case ast.Call() if (text := self._text_of(self.files.read_by(node), node)) is not None:
                return [self.replace(node, literal(text), is_read=True)]
            case ast.Call() if self.files.tested_by(node) in self.files.build_sources.values():
                return [self.replace(node, "True")]
            case ast.With(body=[statement]) if found := self.files.read_in(node, {}):
                read, file = found
                if (text := self._text_of(file, read)) is not None:
                    opening = Replacement(
                        self._start(node), self._start(statement), "", is_read=True
                    )
                    return [opening, self.replace(read, literal(text), is_read=True)]
            case ast.Constant(str(text)):
                expanded = self._expand(text, self._path.parent, node)
                if expanded != text or self._holds_directive(node):
                    return [self.replace(node, literal(expanded))]
            case ast.JoinedStr():
                return self._edits_in_fstring(node)
        return []

    def _edits_in_fstring(self, node: ast.JoinedStr) -> list[Replacement]:
        """Rewrite an f-string that needs a change as a concatenation of literals and fields."""
        pieces, fields, has_read = [], [], False
        for part in node.values:
            if isinstance(part, ast.Constant):
                pieces.append(str(part.value))
                continue
            assert isinstance(part, ast.FormattedValue)
            read = part.value if part.conversion < 0 and not part.format_spec else part
            text = self._text_of(self.files.read_by(read), read)
            has_read |= text is not None
            fields.append(self._field(part) if text is None else literal(text))
            pieces.append(_FIELD)
        template = "".join(pieces)
        expanded = self._expand(template, self._path.parent, node)
        is_rewritten = has_read or not self._module.rewrites.keys().isdisjoint(ast.walk(node))
        if expanded == template and not is_rewritten and not self._holds_directive(node):
            return []
        texts = [literal(text) if text else "" for text in expanded.split(_FIELD)]
        terms = chain.from_iterable(zip(texts, [*fields, ""], strict=True))
        return [self.replace(node, f"({' + '.join(filter(None, terms))})")]

    def _field(self, part: ast.FormattedValue) -> str:
        """An f-string with just this field. Python 3.11 has no reliable offsets inside one."""
        rewritten = {id(node): ast.Name(text) for node, text in self._module.rewrites.items()}
        return ast.unparse(ast.JoinedStr([deepcopy(part, rewritten)]))

    def _holds_directive(self, node: ast.expr) -> bool:
        return any(map(is_directive, self._lines[node.lineno : node.end_lineno]))

    def _text_of(self, file: Path | None, read: ast.expr) -> str | None:
        """The text to inline, or None for a file to leave alone, such as one made at run time."""
        if file is None or file in self.files.written:
            return None
        is_source = file.suffix.lower() in SOURCE_SUFFIXES
        if file.is_file():
            text = self._read(file)
            return self._expand(text, file.parent, read) if is_source else text
        if is_source and read in self._live:
            raise UnusableError("local-file", _missing_file_message(file), self._path, read.lineno)
        return None

    def _expand(self, text: str, folder: Path, node: ast.expr) -> str:
        if "include" not in text:
            return text
        escapes = self._escapes.get(node, {})
        expander = IncludeExpander(
            lambda file: self._read(file).translate(escapes), self._include_folders
        )
        return expander.expand(text, folder)

    def _start(self, node: ast.expr | ast.stmt) -> int:
        return self._line_starts[node.lineno - 1] + node.col_offset

    def replace(self, node: ast.stmt | ast.expr, text: str, is_read: bool = False) -> Replacement:
        assert node.end_lineno is not None and node.end_col_offset is not None
        end = self._line_starts[node.end_lineno - 1] + node.end_col_offset
        return Replacement(self._start(node), end, text, is_read)


def _template_escapes(tree: ast.Module) -> dict[ast.AST, dict[int, str]]:
    """The escape table for each string that is later formatted with .format, % or Template.

    A header inlined into such a string needs its `{}`, `%` or `$` doubled to survive formatting.
    """
    templates: dict[ast.AST | str, dict[int, str]] = {}
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(template, "format" | "format_map")):
                special = "{}"
            case ast.BinOp(template, ast.Mod()):
                special = "%"
            case ast.Call(ast.Name("Template") | ast.Attribute(ast.Name("string")), [template]):
                special = "$"
            case _:
                continue
        key = template.id if isinstance(template, ast.Name) else template
        templates[key] = {ord(char): char * 2 for char in special}
    escapes = {key: table for key, table in templates.items() if isinstance(key, ast.AST)}
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Name(name)], value) if name in templates:
                escapes[value] = templates[name]
    return escapes


def _missing_file_message(file: Path) -> str:
    other_cases = [
        other.name for other in file.parent.glob("*") if other.name.lower() == file.name.lower()
    ]
    remedy = "Create it or fix the name."
    if other_cases:
        remedy = f"Mind the letter case: there is {other_cases[0]}."
    return f"This line reads {file}, which does not exist. {remedy}"
