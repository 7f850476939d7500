"""Replacing the code with which a module reads local files by those files' text."""

import ast
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

from popcorn_kit.base.cuda.source_text import SOURCE_SUFFIXES
from popcorn_kit.source.submission.file_use import FileUse
from popcorn_kit.source.submission.headers import is_directive
from popcorn_kit.source.submission.includes import IncludeExpander
from popcorn_kit.source.submission.limits import UnusableError
from popcorn_kit.source.submission.literals import literal
from popcorn_kit.source.submission.liveness import live_nodes
from popcorn_kit.source.submission.rewriting import Code, Replacement
from popcorn_kit.source.submission.syntax import nodes_of

FILE_ERRORS = ("FileNotFoundError", "OSError")
HOW_TO_READ = 'Path(__file__).with_name("kernel.cu").read_text()'
_EDITED = ast.Call, ast.With, ast.Constant, ast.JoinedStr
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


class Inliner:
    """Finds the edits that replace one module's file reads by the files' text."""

    def __init__(self, code: Code, path: Path, main: Path, read: Callable[[Path], str]) -> None:
        self._code, self._path, self._main, self._read = code, path, main, read
        self.files = FileUse(code.tree, path, main.parent)
        self._escapes = _template_escapes(code.tree)

    def edits(self) -> list[Replacement]:
        return list(self._inlined_files())

    def _inlined_files(self) -> Iterator[Replacement]:
        tree, sources = self._code.tree, self.files.build_sources
        users = (each for each in tree.body if not sources.keys().isdisjoint(ast.walk(each)))
        if sources:
            yield self._code.before(next(users), _AS_FILE)
        pending: list[ast.AST] = [tree]
        while pending:
            node = pending.pop()
            if isinstance(node, ast.expr) and node in sources:
                text = literal(self._text_of(sources[node], node) or "")
                yield self._code.replace(
                    node, f"_as_file({sources[node].name!r}, {text})", is_read=True
                )
            elif isinstance(node, _EDITED) and (edits := self._edits_at(node)):
                yield from edits
            elif not isinstance(node, ast.JoinedStr):  # a literal cannot be put inside an f-string
                self._require_no_local_file(node)
                pending.extend(ast.iter_child_nodes(node))

    def _edits_at(self, node: ast.AST) -> list[Replacement]:
        match node:
            case ast.Call() if (text := self._text_of(self.files.read_by(node), node)) is not None:
                return [self._code.replace(node, literal(text), is_read=True)]
            case ast.Call() if self._is_inlined(self.files.tested_by(node)):
                return [self._code.replace(node, "True")]
            case ast.With(body=[statement]) if found := self.files.read_in(node, {}):
                read, file = found
                if (text := self._text_of(file, read)) is not None:
                    opening = Replacement(
                        self._code.start(node), self._code.start(statement), "", is_read=True
                    )
                    return [opening, self._code.replace(read, literal(text), is_read=True)]
            case ast.Constant(str(text)):
                expanded = self._expand(text, self._path.parent, node)
                if expanded != text or self._holds_directive(node):
                    return [self._code.replace(node, literal(expanded))]
            case ast.JoinedStr():
                return self._edits_in_fstring(node)
        return []

    def _is_inlined(self, file: Path | None) -> bool:
        files = self.files
        is_used = file in files.read or file in files.build_sources.values()
        return file is not None and is_used and file.is_file() and file not in files.written

    def _require_no_local_file(self, node: ast.AST) -> None:
        """Refuse a call that opens, lists or tests a local file or folder, and was not inlined."""
        file = self.files.needed_by(node) if isinstance(node, ast.Call) else None
        is_library = self._path != self._main
        if (
            file
            and file != self._path
            and node in live_nodes(self._code.tree, is_library=is_library)
        ):
            assert isinstance(node, ast.Call)
            message = f"The server will not have {file}. Read its text with {HOW_TO_READ}."
            raise self._code.refusal(message, node)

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
            fields.append(ast.unparse(ast.JoinedStr([part])) if text is None else literal(text))
            pieces.append(_FIELD)
        template = "".join(pieces)
        expanded = self._expand(template, self._path.parent, node)
        if expanded == template and not has_read and not self._holds_directive(node):
            return []
        texts = [literal(text) if text else "" for text in expanded.split(_FIELD)]
        terms = chain.from_iterable(zip(texts, [*fields, ""], strict=True))
        return [self._code.replace(node, f"({' + '.join(filter(None, terms))})")]

    def _holds_directive(self, node: ast.expr) -> bool:
        return any(map(is_directive, self._code.lines[node.lineno : node.end_lineno]))

    def _text_of(self, file: Path | None, read: ast.expr) -> str | None:
        """The text to inline, or None for a file to leave alone, such as one made at run time."""
        if file is None or file in self.files.written:
            return None
        is_source = file.suffix.lower() in SOURCE_SUFFIXES
        if file.is_file():
            text = self._read(file)
            return self._expand(text, file.parent, read) if is_source else text
        if is_source and read in live_nodes(self._code.tree, FILE_ERRORS):
            raise UnusableError("local-file", _missing_file_message(file), self._path, read.lineno)
        return None

    def _expand(self, text: str, folder: Path, node: ast.expr) -> str:
        if "include" not in text:
            return text
        escapes = self._escapes.get(node, {})
        expander = IncludeExpander(
            lambda file: self._read(file).translate(escapes), self.files.include_folders
        )
        return expander.expand(text, folder)


def _template_escapes(tree: ast.Module) -> dict[ast.AST, dict[int, str]]:
    """The escape table for each string that is later formatted with .format, % or Template.

    A header inlined into such a string needs its `{}`, `%` or `$` doubled to survive formatting.
    """
    templates: dict[ast.AST | str, dict[int, str]] = {}
    for node in nodes_of(tree, ast.Call, ast.BinOp):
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
    for node in nodes_of(tree, ast.Assign):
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
