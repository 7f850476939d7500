"""A SOL-ExecBench solution as a submission.

Its files are staged as they are. The bundle is its Python files one after another, and the worker
runs each with its line numbers there, so that findings map back as they do for any submission.
"""

import ast
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from popcorn_kit.base.cuda.source_text import kernel_names
from popcorn_kit.base.hashing import hash_of
from popcorn_kit.errors import KitError
from popcorn_kit.model.execbench import SITE, EntryPoint, Extension
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.result import Sources
from popcorn_kit.source.execbench import schema
from popcorn_kit.source.knobs import Template
from popcorn_kit.source.knobs.directives import BASE
from popcorn_kit.source.knobs.edits import Edit, edited
from popcorn_kit.source.problem import Problem
from popcorn_kit.source.submission.bundle import Bundle
from popcorn_kit.source.submission.includes import IncludeExpander
from popcorn_kit.source.submission.limits import UnusableError, as_read
from popcorn_kit.source.submission.plain_solution import plain_solution
from popcorn_kit.source.submission.record import Submission, gpus_named_in
from popcorn_kit.source.submission.rewriting import Code
from popcorn_kit.source.submission.solution_file import (
    UNIT_SUFFIXES,
    Solution,
    read_solution,
    units_of,
    with_contents,
)


@dataclass(frozen=True, kw_only=True)
class SolutionSubmission(Submission):
    solution: Solution
    files: Mapping[str, str] = field(default_factory=dict)  # as staged

    @property
    def entry(self) -> str:
        return self.solution.entry_function

    @property
    def entry_text(self) -> str:
        return self.solution.texts[self.solution.entry_file]

    @property
    def is_for_other_site(self) -> bool:
        return True

    @property
    def is_self_contained(self) -> bool:
        return True

    @property
    def sources(self) -> dict[Path, str]:
        return self.bundle.inlined

    @property
    def files_on_disk(self) -> tuple[Path, ...]:
        beside = (each for each in self.sources if self.path not in each.parents)
        return tuple(dict.fromkeys((self.path, *beside)))

    @property
    def staged(self) -> dict[str, str]:
        as_evaluated = self.solution.as_json(has_nulls=True)
        return {"solution.json": as_evaluated, **self.files, **super().staged}

    @property
    def kept_sources(self) -> Sources:
        solution = self.solution
        listing = {self.path.name: solution.as_json(embeds=False)} if is_json(self.path) else {}
        return Sources({**listing, **solution.texts}, solution.as_json(), is_solution=True)

    @cached_property
    def tree(self) -> ast.Module:
        """Its files need not compile as one: each may start with a `__future__` import."""
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(self.bundle.text)

    @cached_property
    def has_cuda(self) -> bool:
        in_files = (text for name, text in self.files.items() if name.endswith((".cu", ".cuh")))
        return super().has_cuda or any(map(kernel_names, in_files))

    def with_edits(self, edits: Sequence[Edit]) -> "SolutionSubmission":
        changed = from_solution(self.path, _edited(self.solution, edits), self.problem)
        return replace(changed, chosen_card=self.chosen_card)

    def read_again(self) -> dict[Path, str]:
        if not is_json(self.path):
            return super().read_again()
        now = read_solution(self.path)
        return now.sources if now.fields.spec == self.solution.fields.spec else {}

    def rewritten(self, edits: Sequence[Edit]) -> dict[Path, str]:
        """A source that is embedded changes with its JSON file."""
        embedded = [each for each in edits if each.path not in self.files_on_disk]
        written = super().rewritten([each for each in edits if each not in embedded])
        new = _edited(self.solution, embedded).texts
        if changes := {old: new[n] for n, old in self.solution.texts.items() if new[n] != old}:
            written[self.path] = with_contents(self.path.read_bytes().decode(), changes)
        return written


def is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def from_plain_files(path: Path, source: str, problem: Problem) -> SolutionSubmission:
    assert problem.execbench
    if path.suffix.lower() not in (".py", *UNIT_SUFFIXES):
        raise KitError(f"{path} is no {SITE} solution. Name its .json, .py, .cu or .cpp file.")
    solution = plain_solution(path, problem.execbench.definition, gpus_named_in(source))
    return from_solution(path, solution, problem)


def from_solution(path: Path, solution: Solution, problem: Problem) -> SolutionSubmission:
    if problem.execbench is None:
        raise KitError(
            f"{path} is a {SITE} solution, and {problem.name} is not such a problem. "
            "Name the folder with its definition.json by --problem."
        )
    sources = solution.sources
    main = next(iter(sources.values()))
    unread = Bundle("", ((path, 1),), sources)
    submission = SolutionSubmission(
        path,
        problem,
        main,
        main,
        unread,
        path.suffix,
        _style_flaw(solution, problem),
        solution=solution,
    )
    try:
        return _staged(submission, untuned(solution))
    except UnusableError as error:
        return replace(submission, flaw=error.finding)


def untuned(solution: Solution) -> Solution:
    """The solution with TUNE_BASE defined for CCCL-style knobs that have no values."""
    if any(BASE in text for text in solution.texts.values()):
        with suppress(KitError):  # only `pk tune` reports a malformed directive
            return _edited(solution, Template(solution.sources).base())
    return solution


def _staged(submission: SolutionSubmission, solution: Solution) -> SolutionSubmission:
    texts, spec = {n: as_read(text) for n, text in solution.texts.items()}, solution.fields.spec
    parts: list[Code] = []
    modules, extension = {}, None
    if solution.is_cpp:
        options = spec.compile_options or schema.CompileOptions(cuda_cflags=[])
        flags = map(tuple, (options.cflags, options.cuda_cflags, options.ld_flags))
        extension = Extension(units_of(texts), tuple(spec.target_hardware), *flags)
        texts |= {name: _with_headers(name, texts) for name in extension.units}
    for name, code in {} if extension else _python_files(solution, texts).items():
        modules[name] = sum(len(each.origins) for each in parts), len(code.origins)
        parts.append(code)
    entry_point = EntryPoint(
        solution.entry_file,
        solution.entry_function,
        spec.destination_passing_style,
        modules,
        extension,
    )
    # The history knows a version by its bundle, so that must change with any file or setting.
    digest = hash_of(sorted(texts.items()), entry_point)
    code = Code.joined([*parts, Code.added(f"# {digest}\n", (submission.path, 1))])
    bundle = replace(submission.bundle, text=code.text, origins=code.origins)
    return replace(submission, bundle=bundle, files=texts, entry_point=entry_point)


def _python_files(solution: Solution, texts: Mapping[str, str]) -> dict[str, Code]:
    """Those that Python can parse. Another's error shows if something imports it."""
    files = {}
    for name in (name for name in texts if name.endswith(".py")):
        code = Code.of_file(texts[name], solution.places[name])
        try:
            if code.tree.body:
                files[name] = code
        except UnusableError:
            if name == solution.entry_file or code.origins[0][0].is_file():
                raise
    return files


def _with_headers(unit: str, texts: Mapping[str, str]) -> str:
    """The unit with the solution's headers inlined, so that their kernels have lines too."""

    def name_of(path: Path) -> str:
        return os.path.normpath(path)

    expander = IncludeExpander(
        lambda path: texts[name_of(path)], [Path()], lambda path: name_of(path) in texts
    )
    with suppress(UnusableError):  # too large to inline, and the compiler finds them anyway
        return expander.expand(texts[unit], Path())
    return texts[unit]


def _style_flaw(solution: Solution, problem: Problem) -> Finding | None:
    assert problem.execbench
    scalars = [each.name for each in problem.execbench.definition.outputs if each.axes is None]
    if not (scalars and solution.fields.spec.destination_passing_style):
        return None
    message = f"The evaluator cannot pass the scalar output {scalars[0]}. Return the outputs."
    return Finding("result-type", message, official=True)


def _edited(solution: Solution, edits: Sequence[Edit]) -> Solution:
    texts = {n: edited(solution.places[n], text, edits) for n, text in solution.texts.items()}
    return replace(solution, texts=texts)
