"""Bundling: inlining the files that a submission reads, so that it is one text."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from pathlib import Path

from popcorn_kit.base.cuda.source_text import SOURCE_SUFFIXES
from popcorn_kit.source.submission.file_use import FileUse
from popcorn_kit.source.submission.headers import is_directive
from popcorn_kit.source.submission.includes import IncludeExpander
from popcorn_kit.source.submission.limits import (
    MAX_BYTES,
    UnusableError,
    clean_text,
    read_bytes,
    too_large,
)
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
class Bundle:
    """A submission's text with its local files inlined, and where each part came from."""

    text: str
    python_lines: tuple[int, ...]  # for each line of `text`, the line of the .py it comes from
    inlined: dict[Path, str]
    own_text: str = ""  # the .py without the expressions that were replaced by a file's text
    written: frozenset[Path] = frozenset()  # files that the submission writes at run time
    adapter_start: int | None = None  # the first line of the adapter code that the kit added


@dataclass(frozen=True, order=True)
class _Replacement:
    start: int
    end: int
    text: str
    is_read: bool = False  # whether it replaces code that reads a file


def bundle(source: str, tree: ast.Module, path: Path, texts: Mapping[Path, str] = {}) -> Bundle:
    """Inline the submission's local files. `texts` overrides their contents on disk, by path."""
    bundler = _Bundler(source, tree, path, texts)
    raw, edits = source.encode(), sorted(bundler.edits(tree))
    text, python_lines = _apply(raw, edits)
    if len(text.encode()) > MAX_BYTES:
        raise too_large(path)
    blanks = [
        replace(edit, text="\n" * raw.count(b"\n", edit.start, edit.end))
        for edit in edits
        if edit.is_read
    ]
    return Bundle(
        text, python_lines, bundler.inlined, _apply(raw, blanks)[0], bundler.files.written
    )


class _Bundler:
    def __init__(
        self, source: str, tree: ast.Module, path: Path, texts: Mapping[Path, str]
    ) -> None:
        self.inlined: dict[Path, str] = {}
        self._texts = texts
        self.files = FileUse(tree, path)
        self._path = path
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

    def edits(self, tree: ast.Module) -> Iterator[_Replacement]:
        sources = self.files.build_sources
        if users := [each for each in tree.body if not sources.keys().isdisjoint(ast.walk(each))]:
            line = min(each.lineno for each in [users[0], *getattr(users[0], "decorator_list", [])])
            yield _Replacement(self._line_starts[line - 1], self._line_starts[line - 1], _AS_FILE)
        pending: list[ast.AST] = [tree]
        while pending:
            node = pending.pop()
            if isinstance(node, ast.expr) and node in sources:
                text = literal(self._text_of(sources[node], node) or "")
                yield self._replace(node, f"_as_file({sources[node].name!r}, {text})", is_read=True)
            elif edits := self._edits_at(node):
                yield from edits
            elif not isinstance(node, ast.JoinedStr):  # a literal cannot be put inside an f-string
                pending.extend(ast.iter_child_nodes(node))

    def _edits_at(self, node: ast.AST) -> list[_Replacement]:
        match node:
            case ast.Call() if (text := self._text_of(self.files.read_by(node), node)) is not None:
                return [self._replace(node, literal(text), is_read=True)]
            case ast.Call() if self.files.tested_by(node) in self.files.build_sources.values():
                return [self._replace(node, "True")]
            case ast.With(body=[statement]) if found := self.files.read_in(node, {}):
                read, file = found
                if (text := self._text_of(file, read)) is not None:
                    opening = _Replacement(
                        self._start(node), self._start(statement), "", is_read=True
                    )
                    return [opening, self._replace(read, literal(text), is_read=True)]
            case ast.Constant(str(text)):
                expanded = self._expand(text, self._path.parent, node)
                if expanded != text or self._holds_directive(node):
                    return [self._replace(node, literal(expanded))]
            case ast.JoinedStr():
                return self._edits_in_fstring(node)
        return []

    def _edits_in_fstring(self, node: ast.JoinedStr) -> list[_Replacement]:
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
            fields.append(ast.unparse(ast.JoinedStr([part])) if text is None else literal(text))
            pieces.append(_FIELD)
        template = "".join(pieces)
        expanded = self._expand(template, self._path.parent, node)
        if expanded == template and not has_read and not self._holds_directive(node):
            return []
        texts = [literal(text) if text else "" for text in expanded.split(_FIELD)]
        terms = chain.from_iterable(zip(texts, [*fields, ""], strict=True))
        return [self._replace(node, f"({' + '.join(filter(None, terms))})")]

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

    def _read(self, file: Path) -> str:
        if file not in self.inlined:
            self.inlined[file] = self._texts.get(file) or clean_text(read_bytes(file), file)
        return self.inlined[file]

    def _start(self, node: ast.expr | ast.stmt) -> int:
        return self._line_starts[node.lineno - 1] + node.col_offset

    def _replace(self, node: ast.expr, text: str, is_read: bool = False) -> _Replacement:
        assert node.end_lineno is not None and node.end_col_offset is not None
        end = self._line_starts[node.end_lineno - 1] + node.end_col_offset
        return _Replacement(self._start(node), end, text, is_read)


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


def _apply(source: bytes, edits: list[_Replacement]) -> tuple[str, tuple[int, ...]]:
    """The edited text, and for each of its lines the source line that it came from."""
    pieces, origins, position, line = [], [1], 0, 1
    for edit in [*edits, _Replacement(len(source), len(source), "")]:
        kept = source[position : edit.start].decode()
        origins += range(line + 1, line + 1 + kept.count("\n"))
        line += kept.count("\n")
        origins += [line] * edit.text.count("\n")
        line += source.count(b"\n", edit.start, edit.end)
        pieces += [kept, edit.text]
        position = edit.end
    return "".join(pieces), tuple(origins)
