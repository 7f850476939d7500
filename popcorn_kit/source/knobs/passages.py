"""Finding a file's comments and its C++ code: the whole of a C++ file, or a .py file's strings."""

import ast
import io
import re
import tokenize
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from popcorn_kit.base.cuda.source_text import SOURCE_SUFFIXES, comments
from popcorn_kit.errors import KitError

_STRING_OPENING = re.compile(r"""([a-zA-Z]*)("{3}|'{3}|"|')""")


@dataclass(frozen=True)
class Passage:
    """A span of a source file's text."""

    file: "SourceFile"
    start: int
    text: str
    takes_lines: bool = False  # whether new lines such as a #define may be inserted at its start

    @property
    def place(self) -> str:
        line = self.file.text.count("\n", 0, self.start) + 1
        return f"{self.file.path}:{line}"

    def part(self, start: int, end: int) -> "Passage":
        return Passage(self.file, self.start + start, self.text[start:end])

    def before(self, length: int) -> str:
        return self.file.text[max(0, self.start - length) : self.start]

    def refusal(self, message: str) -> KitError:
        """An error whose message starts with this passage's file and line."""
        return KitError(f"{self.place}: {message}")


@dataclass(frozen=True)
class SourceFile:
    path: Path
    text: str  # with LF line ends and no BOM

    @cached_property
    def tree(self) -> ast.Module | None:
        """The syntax tree, or None if the file is not valid Python."""
        # A .py file that the submission reads may be a template that does not parse.
        with warnings.catch_warnings(action="ignore"), suppress(SyntaxError, ValueError):
            return ast.parse(self.text) if self.path.suffix.lower() == ".py" else None
        return None

    @cached_property
    def code(self) -> list[Passage]:
        """The passages that may hold C++ code or a compiler flag."""
        if self.tree:
            return list(self._strings(self.tree))
        return [Passage(self, 0, self.text, self.path.suffix.lower() in SOURCE_SUFFIXES)]

    @cached_property
    def comments(self) -> list[Passage]:
        found = [passage.part(*span) for passage in self.code for span in comments(passage.text)]
        tokens = (token for token in self._tokens if token.type == tokenize.COMMENT)
        found += (Passage(self, self._offset(*token.start), token.string) for token in tokens)
        return sorted(found, key=lambda comment: comment.start)

    def passage_of(self, node: ast.expr) -> Passage:
        def offset(line: int, column: int) -> int:  # the ast module counts columns in bytes
            start = self._offset(line, 0)
            return start + len(self.text[start : start + column].encode()[:column].decode())

        start = offset(node.lineno, node.col_offset)
        end = offset(node.end_lineno or 0, node.end_col_offset or 0)
        return Passage(self, start, self.text[start:end])

    @cached_property
    def _tokens(self) -> list[tokenize.TokenInfo]:
        return list(tokenize.generate_tokens(io.StringIO(self.text).readline)) if self.tree else []

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(newline.end() for newline in re.finditer("\n", self.text))]

    def _offset(self, line: int, column: int) -> int:
        return self._line_starts[line - 1] + column

    def _strings(self, tree: ast.Module) -> Iterator[Passage]:
        """The contents of every string literal except docstrings and other bare strings."""
        statements = (node.value for node in ast.walk(tree) if isinstance(node, ast.Expr))
        docstrings = {
            self.passage_of(each).start for each in statements if type(each) is ast.Constant
        }
        for start, end in self._literals():
            opening = _STRING_OPENING.match(self.text, start)
            if opening and start not in docstrings:
                text = self.text[opening.end() : end - len(opening[2])]
                if "r" not in opening[1].lower():
                    # A \n escape ends a C++ line too. The added space keeps the offsets valid.
                    text = re.sub(r"\\[\\n]", lambda m: m[0].replace("\\n", " \n"), text)
                yield Passage(self, opening.end(), text, takes_lines=len(opening[2]) == 3)

    def _literals(self) -> Iterator[tuple[int, int]]:
        """The span of each outermost string literal. Python 3.12+ splits f-strings into tokens."""
        open_starts: list[int] = []
        for token in self._tokens:
            kind = tokenize.tok_name[token.type]
            if kind == "STRING" or kind.endswith("STRING_START"):
                open_starts.append(self._offset(*token.start))
            if kind == "STRING" or kind.endswith("STRING_END"):
                start = open_starts.pop()
                if not open_starts:
                    yield start, self._offset(*token.start) + len(token.string)
