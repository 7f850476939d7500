"""A submission that has been read: its files, its bundle, and what it is made of."""

import ast
import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from popcorn_kit.base.cuda.gpus import DEFAULT_GPU, SM, canonical_gpu, cards_of
from popcorn_kit.base.cuda.source_text import kernel_names
from popcorn_kit.errors import KitError
from popcorn_kit.model.execbench import EntryPoint
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.result import Sources
from popcorn_kit.source import server
from popcorn_kit.source.knobs import Template
from popcorn_kit.source.knobs.directives import BASE
from popcorn_kit.source.knobs.edits import Edit, edited
from popcorn_kit.source.problem import (
    Problem,
)
from popcorn_kit.source.submission.adapters import ENTRY, Adapter, is_cuda
from popcorn_kit.source.submission.bundle import Bundle, bundle
from popcorn_kit.source.submission.headers import HeaderDirective, intended_directives
from popcorn_kit.source.submission.limits import UnusableError, as_read, clean_text
from popcorn_kit.source.submission.rewriting import Origin
from popcorn_kit.source.submission.syntax import nodes_of, parse

_READS_FILES = re.compile(r'read_text|open\(|(?<![.\w])load\(|extension\.load\(|include\s*"')
_IMPORTED = re.compile(r"(?:\bfrom|\bimport|,) +\.*(\w+)")
_DSL_KERNEL = re.compile(r"(?:\w+\.)*(?:(?:aot_)?kernel|helion\.jit)\b")
_JIT = re.compile(r"(?:\w+\.)?jit(?:\(|$)")


@dataclass(frozen=True)
class Submission:
    """The user's kernel file, with its problem and its bundle."""

    path: Path
    problem: Problem
    saved: str  # the .py as it is on disk, BOM and line ends included
    source: str  # the .py as Python reads it
    bundle: Bundle
    upload_suffix: str
    flaw: Finding | None = None  # why it cannot be bundled or run
    adapter: Adapter | None = None  # for a file that was written for another site
    chosen_card: str | None = None  # in place of the header's GPU
    entry_point: EntryPoint | None = None  # for a SOL-ExecBench solution

    @property
    def entry(self) -> str | None:
        """The name in the bundle that the kit calls."""
        if self.adapter:
            return ENTRY
        return "custom_kernel" if self.problem.needs_custom_kernel else None

    @property
    def entry_text(self) -> str:
        """The text of the module that has the entry point."""
        return self.bundle.text

    @property
    def is_for_other_site(self) -> bool:
        return self.adapter is not None

    @property
    def is_broken(self) -> bool:
        """Whether its flaw would stop it on the server too, and not only on this machine."""
        return self.flaw is not None and self.flaw.effect == "fail"

    @property
    def is_self_contained(self) -> bool:
        """Whether the bundle can be uploaded: inlining worked, or there was nothing to inline."""
        if self.flaw is None or self.is_broken:
            return self.flaw is None
        imported = _IMPORTED.findall(self.source)
        beside = {path.stem for path in self.path.parent.iterdir()} - server.MODULES
        return not (_READS_FILES.search(self.source) or beside.intersection(imported))

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.bundle.text.encode()).hexdigest()

    @property
    def sources(self) -> dict[Path, str]:
        """The text of every file that the user wrote, the .py first."""
        return {self.path: self.source, **self.bundle.inlined}

    @property
    def files_on_disk(self) -> tuple[Path, ...]:
        return tuple(self.sources)

    def has_file(self, path: Path) -> bool:
        """Whether writing to the path would overwrite one of its sources."""
        return path.resolve() in {each.resolve() for each in self.files_on_disk}

    @property
    def staged(self) -> dict[str, str]:
        """The texts that a worker gets, by their names in its folder."""
        return {"submission.py": self.bundle.text}

    @property
    def kept_sources(self) -> Sources | None:
        """The files for the history, or None if a truncated or misdecoded text would be kept."""
        if self.flaw and self.flaw.code in ("too-large", "not-utf8"):
            return None
        texts = {os.path.abspath(path): text for path, text in self.sources.items()}  # noqa: PTH100
        main_file = next(iter(texts))
        texts[main_file] = self.saved
        root = os.path.commonpath([Path(path).parent for path in texts])
        files = {os.path.relpath(path, root): text for path, text in texts.items()}
        return Sources(files, self.bundle.text)

    @cached_property
    def tree(self) -> ast.Module:
        """The syntax tree of the bundle."""
        return parse(self.bundle.text, self.path)

    @cached_property
    def directives(self) -> tuple[HeaderDirective, ...]:
        return intended_directives(as_read(self.saved))

    @cached_property
    def named_gpus(self) -> tuple[str, ...]:
        return gpus_named_in(as_read(self.saved))

    @property
    def intended_cards(self) -> list[str]:
        """The NVIDIA GPUs that the header names, or else the board's if it has only one."""
        board_cards = cards_of(self.problem.gpus)
        if self.chosen_card:
            return [self.chosen_card]
        return cards_of(self.named_gpus) or (board_cards if len(set(board_cards)) == 1 else [])

    @property
    def gpu(self) -> str:
        """The GPU to compile for on a machine that has none."""
        cards = self.intended_cards
        return cards[0] if cards else DEFAULT_GPU

    @cached_property
    def imports(self) -> frozenset[str]:
        """The top-level packages that it imports anywhere."""
        names = [
            getattr(node, "module", None) or alias.name
            for node in nodes_of(self.tree, ast.Import, ast.ImportFrom)
            for alias in node.names
        ]
        return frozenset(name.partition(".")[0] for name in names)

    @cached_property
    def has_cuda(self) -> bool:
        """Whether one of its strings defines a CUDA kernel. Docstrings do not count."""
        nodes = nodes_of(self.tree, ast.Expr, ast.Constant)
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = [
            node.value
            for node in nodes
            if isinstance(node, ast.Constant)
            and isinstance(node.value, str)
            and node not in docstrings
        ]
        return any(kernel_names(text) for text in texts if "__global__" in text)

    @cached_property
    def triton_kernels(self) -> list[str]:
        return [
            node.name
            for node in nodes_of(self.tree, ast.FunctionDef)
            if "triton" in self.imports
            if any(_JIT.match(ast.unparse(each)) for each in node.decorator_list)
        ]

    @cached_property
    def dsl_kernels(self) -> list[str]:
        """Those in CuTe DSL or Helion."""
        return [
            node.name
            for node in nodes_of(self.tree, ast.FunctionDef)
            if self.imports & {"cutlass", "helion"}
            if any(_DSL_KERNEL.match(ast.unparse(each)) for each in node.decorator_list)
        ]

    def origin(self, bundle_line: int) -> Origin:
        """The user's Python file, and its line, that a line of the bundle came from."""
        origins = self.bundle.origins
        return origins[min(max(bundle_line, 1), len(origins)) - 1]

    def at(self, bundle_line: int | None, finding: Finding) -> Finding:
        """Point a finding at the user's own file and line, given a line of the bundle."""
        if bundle_line is None:
            return finding
        file, line = self.origin(bundle_line)
        return replace(finding, file=str(file), line=line)

    @property
    def has_kernels(self) -> bool:
        return self.has_cuda or bool(self.triton_kernels or self.dsl_kernels)

    def for_card(self, gpu: str | None) -> "Submission":
        """A copy that is compiled for, and emulates, this GPU in place of the header's."""
        if gpu is None:
            return self
        if not (cards := cards_of([canonical_gpu(gpu) or ""])):
            raise KitError(f"Unknown NVIDIA GPU {gpu!r}. Choose one of: {', '.join(SM)}.")
        return replace(self, chosen_card=cards[0])

    def only(self, cases: Sequence[str]) -> "Submission":
        """A copy that runs only the official cases that match, as --case asks."""
        return replace(self, problem=self.problem.only(cases))

    def with_edits(self, edits: Sequence[Edit]) -> "Submission":
        """A copy with the edits applied to the texts in memory, ignoring later changes on disk."""
        saved = edited(self.path, self.saved, edits)
        texts = {file: edited(file, text, edits) for file, text in self.bundle.inlined.items()}
        source = as_read(saved)
        changed = replace(self, saved=saved, source=source)
        try:
            bundled = _bundled(source, self.path, self.problem.files, self.adapter, texts)
        except UnusableError as error:
            return replace(changed, bundle=Bundle.unchanged(source, self.path), flaw=error.finding)
        return replace(changed, bundle=bundled)

    def read_again(self) -> dict[Path, str]:
        """The texts that `sources` have on disk now."""
        return {path: as_read(path.read_bytes().decode(errors="replace")) for path in self.sources}

    def rewritten(self, edits: Sequence[Edit]) -> dict[Path, str]:
        """The files that the edits change, with their BOMs and line ends as they are on disk."""
        paths = [path for path in self.sources if any(each.path == path for each in edits)]
        return {p: edited(p, p.read_bytes().decode(errors="replace"), edits) for p in paths}


def gpus_named_in(text: str) -> tuple[str, ...]:
    directives = intended_directives(text)
    names = (name for each in directives if each.key == "gpu" for name in each.values)
    return tuple(dict.fromkeys(canonical_gpu(name) or name for name in names))


def try_bundle(
    raw: bytes, path: Path, staged: Mapping[str, Path], adapter: Adapter | None = None
) -> tuple[Bundle, Finding | None]:
    source = as_read(raw.decode(errors="replace"))
    if flaw := why_unreadable(raw, path):
        return Bundle.unchanged(source, path), flaw
    try:
        return _untuned_bundle(source, path, staged, adapter), None
    except UnusableError as error:
        return Bundle.unchanged(source, path), error.finding


def _untuned_bundle(
    source: str, path: Path, staged: Mapping[str, Path], adapter: Adapter | None
) -> Bundle:
    """The bundle, with TUNE_BASE defined for CCCL-style .cu files whose knobs have no values."""
    bundled = _bundled(source, path, staged, adapter)
    files = {path: source, **bundled.inlined} if is_cuda(path) else bundled.inlined
    if any(BASE in text for text in files.values()):
        with suppress(KitError):  # only `pk tune` reports a malformed directive
            edits = Template({path: source, **files}).base()
            texts = {file: edited(file, text, edits) for file, text in files.items()}
            return replace(_bundled(source, path, staged, adapter, texts), inlined=bundled.inlined)
    return bundled


def _bundled(
    source: str,
    path: Path,
    staged: Mapping[str, Path],
    adapter: Adapter | None,
    texts: Mapping[Path, str] = {},
) -> Bundle:
    if adapter and is_cuda(path):
        return adapter.around_cuda(source, path, texts)
    bundled = bundle(source, path, staged, texts)
    return adapter.around_python(bundled, source, path) if adapter else bundled


def why_unreadable(raw: bytes, path: Path) -> Finding | None:
    try:
        if not clean_text(raw, path).strip():
            raise UnusableError("empty-file", "The file is empty. Start from `pk new`.", path)
    except UnusableError as error:
        return error.finding
    return None
