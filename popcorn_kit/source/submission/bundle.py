"""Bundling: making one text of a submission, its helper modules and the files that they read."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from popcorn_kit.source.submission.helpers import Module, ModuleGraph
from popcorn_kit.source.submission.inlining import Inliner
from popcorn_kit.source.submission.limits import MAX_BYTES, clean_text, read_bytes, too_large
from popcorn_kit.source.submission.liveness import is_never_true
from popcorn_kit.source.submission.packed_modules import (
    as_function,
    is_future,
    postpones_annotations,
    with_loader,
    with_renamed_imports,
    without_futures,
)
from popcorn_kit.source.submission.rewriting import Code, Origin, Replacement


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
    # If there are helpers: all the modules one after another, as they were before packing.
    concatenated: Code | None = None

    @classmethod
    def unchanged(cls, source: str, path: Path) -> "Bundle":
        return cls(source, Code.of_file(source, path).origins, own_texts={path: source})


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
        graph = ModuleGraph(source, self._path, self._read, staged)
        main = self._self_contained(graph.main, graph)
        helpers = {module: self._self_contained(module, graph) for module in graph.helpers.values()}
        packed = _with_helpers(main, helpers, graph.new_names) if helpers else main
        if len(packed.text.encode()) > MAX_BYTES:
            raise too_large(self._path)
        return Bundle(
            packed.text,
            packed.origins,
            self._inlined,
            self._own_texts,
            frozenset(self._written),
            concatenated=Code.joined([*helpers.values(), main]) if helpers else None,
        )

    def _read(self, file: Path) -> str:
        if file not in self._inlined:
            self._inlined[file] = self._texts.get(file) or clean_text(read_bytes(file), file)
            if sum(map(len, self._inlined.values())) > 2 * MAX_BYTES:
                raise too_large(self._path)
        return self._inlined[file]

    def _self_contained(self, module: Module, graph: ModuleGraph) -> Code:
        """The module's code, with the files that it reads inlined."""
        code, inliner = module.code, Inliner(module.code, module.path, graph.main.path, self._read)
        self._written |= inliner.files.written
        edits = inliner.edits()
        dropped = [] if module is graph.main else list(_never_run(code))
        self._own_texts[module.path] = _without(code, [e for e in edits if e.is_read] + dropped)
        return with_renamed_imports(code.edited(edits + dropped), graph.new_names)


def _with_helpers(main: Code, helpers: Mapping[Module, Code], new_names: Mapping[str, str]) -> Code:
    """The main file, with its helpers above its first statement."""
    codes = [main, *helpers.values()]
    all_postpone = all(postpones_annotations(code) for code in codes if code.tree.body)
    functions = []
    for module, code in helpers.items():
        top, dot, rest = module.name.partition(".")
        name = new_names.get(top, top) + dot + rest
        functions.append(as_function(name, without_futures(code, all_postpone), module.is_package))
    main = main if all_postpone else without_futures(main)
    statements = main.tree.body[ast.get_docstring(main.tree) is not None :]
    first = next(each for each in statements if not is_future(each))
    if first.col_offset:  # it follows the docstring or a `__future__` import on one line
        line_start = main.start(first) - first.col_offset
        semicolon = main.text.encode().rindex(b";", line_start, main.start(first))
        parted = main.edited([Replacement(semicolon, main.start(first), "\n")])
        return parted.with_lines(first.lineno + 1, with_loader(functions))
    return main.with_lines(main.first_line(first), with_loader(functions))


def _never_run(helper: Code) -> Iterator[Replacement]:
    """Drop a helper's `__main__` block, so that the server's rules do not apply to it."""
    for statement in helper.tree.body:
        if is_never_true(statement) and not statement.orelse:
            yield helper.replace(statement, "")


def _without(code: Code, edits: list[Replacement]) -> str:
    source = code.text.encode()
    blanks = [replace(e, text="\n" * source.count(b"\n", e.start, e.end)) for e in edits]
    return code.edited(blanks).text
