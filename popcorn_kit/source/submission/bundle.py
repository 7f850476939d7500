"""Bundling: making one text of a submission, its helper modules and the files that they read."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from popcorn_kit.source.submission.collisions import require_distinct_names
from popcorn_kit.source.submission.helpers import Module, ModuleGraph
from popcorn_kit.source.submission.inlining import Inliner, Replacement
from popcorn_kit.source.submission.limits import MAX_BYTES, clean_text, read_bytes, too_large
from popcorn_kit.source.submission.liveness import is_never_true

Origin = tuple[Path, int]  # a Python file, and a line of it
_Lines = list[tuple[str, Origin]]
_POSTPONED_ANNOTATIONS = "from __future__ import annotations"


@dataclass(frozen=True)
class Bundle:
    """A submission's text with its local files inlined, and where each part came from."""

    text: str
    origins: tuple[Origin, ...]  # for each line of `text`
    inlined: dict[Path, str] = field(default_factory=dict)
    # What is left of each Python file in `text`, line for line, without the files that it reads.
    own_texts: dict[Path, str] = field(default_factory=dict)
    written: frozenset[Path] = frozenset()  # files that the submission writes at run time
    adapter_start: int | None = None  # the first line of the adapter code that the kit added

    @classmethod
    def unchanged(cls, source: str, path: Path) -> "Bundle":
        origins = tuple((path, line) for line in range(1, source.count("\n") + 2))
        return cls(source, origins, own_texts={path: source})


def bundle(
    source: str, path: Path, staged: Mapping[str, Path], texts: Mapping[Path, str] = {}
) -> Bundle:
    """Inline the submission's local files. `texts` overrides their contents on disk, by path."""
    return _Bundler(path, texts).bundle(source, staged)


class _Bundler:
    def __init__(self, path: Path, texts: Mapping[Path, str]) -> None:
        self._path, self._texts = path, texts
        self._inlined: dict[Path, str] = {}
        self._own_texts: dict[Path, str] = {}
        self._written: set[Path] = set()

    def bundle(self, source: str, staged: Mapping[str, Path]) -> Bundle:
        self._graph = ModuleGraph(source, self._path, self._read, staged)
        if len(self._graph.modules) > 1:
            require_distinct_names(list(self._graph.modules.values()))
        lines, origins = zip(*self._lines(self._graph.main), strict=True)
        text = "\n".join(lines)
        if len(text.encode()) > MAX_BYTES:
            raise too_large(self._path)
        return Bundle(text, origins, self._inlined, self._own_texts, frozenset(self._written))

    def _read(self, file: Path) -> str:
        if file not in self._inlined:
            self._inlined[file] = self._texts.get(file) or clean_text(read_bytes(file), file)
            if sum(map(len, self._inlined.values())) > 2 * MAX_BYTES:
                raise too_large(self._path)
        return self._inlined[file]

    def _lines(self, module: Module) -> _Lines:
        """The module's lines, with each helper above the statement that first imports it."""
        inliner = Inliner(module, self._read)
        self._written |= inliner.files.written
        raw, edits = module.source.encode(), inliner.edits()
        dropped = [] if module is self._graph.main else list(_only_for_main(module, inliner))
        edits = [e for e in edits if not any(d.start <= e.start < d.end for d in dropped)]
        self._own_texts[module.path] = _without(raw, [e for e in edits if e.is_read] + dropped)
        insertions = [
            (inliner.before(statement, ""), lines)
            for statement, needs in module.before.items()
            if (lines := list(self._needed(module, statement, needs)))
        ]
        return _edited(raw, module.path, [*insertions, *((e, []) for e in edits + dropped)])

    def _needed(
        self, module: Module, statement: ast.stmt, needs: list[Module | str]
    ) -> Iterator[tuple[str, Origin]]:
        here = module.path, statement.lineno
        if module is self._graph.main and statement is self._place_for_futures:
            yield _POSTPONED_ANNOTATIONS, here
        for need in dict.fromkeys(needs):
            if isinstance(need, str):
                yield need, here
            elif need.path not in self._own_texts:
                name = ascii(need.path.name)[1:-1]
                yield f"# ---- {name} ----", here
                yield from self._lines(need)
                yield f"# ---- end of {name} ----", here

    @cached_property
    def _place_for_futures(self) -> ast.stmt | None:
        """Where the one `__future__` import that still has an effect goes, if a helper has it."""
        main = self._graph.main
        statements = (s for m in self._graph.modules.values() if m is not main for s in m.tree.body)
        if not any(map(_is_future, statements)):
            return None
        return main.tree.body[ast.get_docstring(main.tree) is not None]


def _is_future(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.module == "__future__"


def _only_for_main(helper: Module, inliner: Inliner) -> Iterator[Replacement]:
    """Drop a helper's `__main__` block, since the server also runs the packed file as a program."""
    for statement in helper.tree.body:
        if _is_future(statement) or (is_never_true(statement) and not statement.orelse):
            yield inliner.replace(statement, "")
        elif is_never_true(statement):
            yield inliner.replace(statement.test, "False")


def _without(source: bytes, edits: list[Replacement]) -> str:
    blanks = [
        replace(each, text="\n" * source.count(b"\n", each.start, each.end)) for each in edits
    ]
    return "\n".join(line for line, _ in _edited(source, Path(), [(each, []) for each in blanks]))


def _edited(source: bytes, path: Path, edits: list[tuple[Replacement, _Lines]]) -> _Lines:
    """Apply the edits. One that comes with lines inserts those, and they keep their origins."""
    pieces, origins, position, line = [], [(path, 1)], 0, 1
    end: tuple[Replacement, _Lines] = Replacement(len(source), len(source), ""), []
    for edit, inserted in sorted([*edits, end], key=lambda each: (each[0].start, each[0].end)):
        kept = source[position : edit.start].decode()
        origins += [(path, line + 1 + index) for index in range(kept.count("\n"))]
        line += kept.count("\n")
        origins[-1:-1] = [origin for _, origin in inserted]
        origins += [(path, line)] * edit.text.count("\n")
        line += source.count(b"\n", edit.start, edit.end)
        pieces += [kept, *(f"{text}\n" for text, _ in inserted), edit.text]
        position = edit.end
    return list(zip("".join(pieces).split("\n"), origins, strict=True))
