"""Making a SOL-ExecBench solution of plain source files, by reading what they use."""

import ast
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from popcorn_kit.base.cuda.source_text import SOURCE_SUFFIXES, host_functions, without_comments
from popcorn_kit.errors import KitError
from popcorn_kit.model.execbench import Definition
from popcorn_kit.source import server
from popcorn_kit.source.execbench import schema
from popcorn_kit.source.execbench.json_files import read_text
from popcorn_kit.source.submission.file_use import FileUse
from popcorn_kit.source.submission.helpers import ModuleGraph
from popcorn_kit.source.submission.includes import IncludeExpander
from popcorn_kit.source.submission.limits import UnusableError, as_read, read_bytes
from popcorn_kit.source.submission.passing_style import ENTRY, cpp_parameters, python_parameters
from popcorn_kit.source.submission.solution_file import (
    EVALUATORS_FILES,
    UNIT_SUFFIXES,
    Solution,
    is_inside,
    require_small,
)
from popcorn_kit.source.submission.syntax import nodes_of

_MODULE = "PYBIND11_MODULE"
_PROTOTYPE = re.compile(
    r"\b(?!return\b|else\b)\w+[\s*&>]+(\w+)\s*\((?:[^;{}()]|\([^;{}()]*\))*+\)\s*;"
)
_BY_HAND = "or list the files in a solution.json"
_PYTHON_SIGNS = {
    "triton": r"triton",
    "cute_dsl": r"cutlass",
    "cutile": r"cuda(?:\.| +import +)tile",
    "cudnn_frontend": r"cudnn",
}
_CPP_SIGNS = {"cutlass": r"(?:cutlass|cute)/", "cudnn": r"cudnn", "cublas": r"cublas"}
# The libraries to link, by their headers.
_LIBRARIES = {
    **{"cuda.h": "cuda", "cublas_v2.h": "cublas", "cublasLt.h": "cublasLt", "cudnn.h": "cudnn"},
    **{"cusolverDn.h": "cusolver", "cufft.h": "cufft", "nvrtc.h": "nvrtc"},
}
# With LOCAL the evaluator also builds for plain sm_100, which lacks these instructions.
_ONLY_FOR_B200 = re.compile(r"(?i)tcgen05|sm_?100|e2m1")


def plain_solution(path: Path, definition: Definition, gpus: Sequence[str]) -> Solution:
    """The solution that `path` is part of. `gpus` are those that its header names."""
    files = _Files(path)
    is_python = path.suffix.lower() == ".py"
    entry, parameters = files.add_python() if is_python else files.add_cpp()
    names = {file: files.name_of(file, is_entry=file == entry) for file in files.texts}
    code = "\n".join(map(as_read, files.texts.values()))
    opening = r"^[ \t]*(?:from|import) +" if is_python else r'^[ \t]*#[ \t]*include[ \t]*[<"]'
    signs = _PYTHON_SIGNS if is_python else _CPP_SIGNS
    languages = [name for name, sign in signs.items() if re.search(f"(?m){opening}{sign}", code)]
    libraries = [f"-l{n}" for h, n in _LIBRARIES.items() if re.search(f"(?m){opening}{h}", code)]
    options = schema.CompileOptions(cuda_cflags=["-O3"], ld_flags=libraries)
    spec = schema.Spec(
        languages=(languages or ["pytorch"]) if is_python else ["cuda_cpp", *languages],
        target_hardware=hardware_for(gpus, without_comments(code)),
        entry_point=f"{names[entry]}::{ENTRY}",
        destination_passing_style=parameters > len(definition.inputs),
        compile_options=None if is_python else options,
    )
    fields = schema.Solution(
        name=path.stem,
        definition=definition.name,
        author="anonymous",
        spec=spec,
        sources=[schema.Source(path=names[entry])],
    )
    texts = {names[file]: text for file, text in files.texts.items()}
    return Solution(fields, texts, {name: file for file, name in names.items()})


def hardware_for(gpus: Sequence[str], code: str = "") -> list[schema.Hardware]:
    if gpus:
        return list(dict.fromkeys("B200" if gpu == "B200" else "LOCAL" for gpu in gpus))
    return ["B200"] if _ONLY_FOR_B200.search(code) else ["B200", "LOCAL"]


class _Files:
    """The files that belong with one, all of them in or below its folder."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.texts = {path: read_text(path)}
        require_small(self.texts.values(), path)

    def read(self, file: Path) -> str:
        if file not in self.texts:
            if not is_inside(file, self._path.parent):
                raise KitError(
                    f"{self._path} uses {file}, which leads out of the solution's folder. "
                    "Copy it into that folder."
                )
            self.texts[file] = read_text(file)
            require_small(self.texts.values(), self._path)
        return as_read(self.texts[file])

    def name_of(self, file: Path, is_entry: bool) -> str:
        name = Path(os.path.relpath(file, self._path.parent)).as_posix()
        if is_entry:
            # The evaluator imports it by name. A dot would mean a package, and triton.py itself.
            stem = re.sub(r"[^\w-]", "_", file.stem)
            is_taken = stem in server.INSTALLED or name in EVALUATORS_FILES
            return f"{stem}{'_solution' * is_taken}{file.suffix.lower()}"
        if name in EVALUATORS_FILES:
            raise KitError(f"{self._path} uses {file}, which the evaluator overwrites. Rename it.")
        return name

    def add_python(self) -> tuple[Path, int]:
        """Add the modules that it imports, and the files that they read or name.

        Return the entry point's file, and how many arguments that needs.
        """
        try:
            graph = ModuleGraph(self.read(self._path), self._path, self.read, {}, server.INSTALLED)
        except UnusableError:  # a syntax error, which the solution's reader reports
            return self._path, 0
        for module in (graph.main, *graph.helpers.values()):
            tree = module.code.tree
            use = FileUse(tree, module.path, self._path.parent)
            for file in sorted({*use.read, *_named_sources(tree, module.path)} - use.written):
                if file.is_file():
                    self._add_with_headers(file)
        return self._path, python_parameters(graph)

    def add_cpp(self) -> tuple[Path, int]:
        """Add the neighbours that bind it to Python or that it calls.

        Return the binding's file, and how many arguments the entry point needs.
        """
        path = entry = self._path
        units = {path: self._add_with_headers(path)}
        own = _functions(units[path])
        neighbours = {
            file: without_comments(read_bytes(file).decode(errors="replace"))
            for file in sorted(path.parent.iterdir())
            if file.suffix in UNIT_SUFFIXES and file.is_file() and file not in self.texts
        }
        bindings = [file for file, code in neighbours.items() if _MODULE in code]
        if _MODULE not in units[path]:
            callers = [each for each in bindings if own & _words(neighbours[each])] or bindings
            entry = self._only(callers, f"a {_MODULE}")
            units[entry] = self._add_with_headers(entry)
        offered = {f: _functions(code) for f, code in neighbours.items() if f not in bindings}
        while missing := _undefined(units.values()) & set().union(*offered.values()):
            name = min(missing)
            chosen = self._only([f for f in offered if name in offered[f]], f"the function {name}")
            units[chosen] = self._add_with_headers(chosen)
            del offered[chosen]
        # Otherwise the verdict on another version's kernel would be given to this file.
        others = "\n".join(code for file, code in units.items() if file != path)
        is_used = entry == path or units[path].strip() in others
        if not (is_used or own & (_words(others) - _functions(others))):
            raise KitError(
                f"{entry} has the {_MODULE} beside {path}, but calls none of that file's "
                f"functions. Call one, {_BY_HAND}."
            )
        parameters = cpp_parameters(units[entry], units.values())
        if parameters is None:
            raise KitError(
                f'Cannot read the parameters of "{ENTRY}" in {entry}. '
                f'Bind a function as in `m.def("{ENTRY}", &{ENTRY})`, {_BY_HAND}.'
            )
        return entry, parameters

    def _only(self, files: list[Path], what: str) -> Path:
        """A file of the same stem wins, since a folder may hold several solutions."""
        files = [each for each in files if each.stem == self._path.stem] or files
        if len(files) == 1:
            return files[0]
        found = " and ".join(file.name for file in files) or "no file beside it"
        remedy = "Name the one that you mean" if files else "Add one"
        raise KitError(f"{self._path} needs {what}, and finds it in {found}. {remedy}, {_BY_HAND}.")

    def _add_with_headers(self, file: Path) -> str:
        """Return its code, with the headers inlined and without comments."""
        text = self.read(file)
        if file.suffix.lower() in (*SOURCE_SUFFIXES, *UNIT_SUFFIXES):
            with suppress(UnusableError):  # too large or too deep to inline
                text = IncludeExpander(self.read, [self._path.parent]).expand(text, file.parent)
        return without_comments(text)


def _named_sources(tree: ast.Module, file: Path) -> Iterator[Path]:
    for node in nodes_of(tree, ast.Constant):
        name = node.value if isinstance(node.value, str) else ""
        if re.fullmatch(r"\w[\w./ -]{0,200}", name) and name.endswith((*SOURCE_SUFFIXES, ".ptx")):
            yield Path(os.path.normpath(file.parent / name))


def _functions(code: str) -> set[str]:
    return {name for name, _ in host_functions(code)}


def _words(code: str) -> set[str]:
    return set(re.findall(r"\w+", code))


def _undefined(units: Iterable[str]) -> set[str]:
    """The functions that have a prototype and no body."""
    code = "\n".join(units)
    return set(_PROTOTYPE.findall(code)) - _functions(code)
