"""Making a SOL-ExecBench solution of plain source files, by reading what they use."""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from popcorn_kit.base.cuda.source_text import SOURCE_SUFFIXES, host_functions, without_comments
from popcorn_kit.errors import KitError
from popcorn_kit.model.execbench import Definition
from popcorn_kit.source.execbench import schema
from popcorn_kit.source.execbench.json_files import read_text
from popcorn_kit.source.submission.file_use import FileUse
from popcorn_kit.source.submission.helpers import ModuleGraph
from popcorn_kit.source.submission.includes import IncludeExpander
from popcorn_kit.source.submission.limits import UnusableError, as_read
from popcorn_kit.source.submission.solution_file import (
    UNIT_SUFFIXES,
    Solution,
    is_inside,
    require_small,
)
from popcorn_kit.source.submission.syntax import nodes_of

_ENTRY = "run"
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
_BINDING = re.compile(rf'\bdef\s*\(\s*"{_ENTRY}"\s*,\s*(?:&|[\w:]+\s*\(\s*&?)?\s*(?:\w+::)*(\w+)')


def plain_solution(path: Path, definition: Definition, gpus: Sequence[str]) -> Solution:
    """The solution that `path` is part of. `gpus` are those that its header names."""
    files = _Files(path)
    is_python = path.suffix.lower() == ".py"
    entry = files.add_python() if is_python else files.add_cpp()
    names = {file: files.name_of(file, is_entry=file == entry) for file in files.texts}
    code = "\n".join(map(as_read, files.texts.values()))
    count = _python_parameters(files.read(entry)) if is_python else _cpp_parameters(code)
    opening = r"^\s*(?:from|import) +" if is_python else r'^\s*#\s*include\s*[<"]'
    signs = _PYTHON_SIGNS if is_python else _CPP_SIGNS
    languages = [name for name, sign in signs.items() if re.search(f"(?m){opening}{sign}", code)]
    libraries = [f"-l{n}" for h, n in _LIBRARIES.items() if re.search(f"(?m){opening}{h}", code)]
    options = schema.CompileOptions(cuda_cflags=["-O3"], ld_flags=libraries)
    spec = schema.Spec(
        languages=(languages or ["pytorch"]) if is_python else ["cuda_cpp", *languages],
        target_hardware=hardware_for(gpus, without_comments(code)),
        entry_point=f"{names[entry]}::{_ENTRY}",
        destination_passing_style=count > len(definition.inputs),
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
        self.texts: dict[Path, str] = {path: read_text(path)}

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
        if is_entry:  # the evaluator takes a dot in its name for a package's
            return re.sub(r"[^\w-]", "_", file.stem) + file.suffix.lower()
        return Path(os.path.relpath(file, self._path.parent)).as_posix()

    def add_python(self) -> Path:
        """Add the modules that it imports, and the files that they read or name."""
        with suppress(UnusableError):  # a syntax error, which the solution's reader reports
            graph = ModuleGraph(self.read(self._path), self._path, self.read, {})
            for module in (graph.main, *graph.helpers.values()):
                tree = module.code.tree
                use = FileUse(tree, module.path, self._path.parent)
                for file in sorted({*use.read, *_named_sources(tree, module.path)} - use.written):
                    if file.is_file():
                        self._add_with_headers(file)
        return self._path

    def add_cpp(self) -> Path:
        """Add the neighbours that bind it to Python or that it calls. Return the binding's file."""
        self._add_with_headers(self._path)
        neighbours = {
            file: without_comments(read_text(file))
            for file in sorted(self._path.parent.iterdir())
            if file.suffix in UNIT_SUFFIXES and file.is_file() and file not in self.texts
        }
        bindings = [file for file, code in neighbours.items() if "PYBIND11_MODULE" in code]
        entry = self._path

        def only(files: list[Path], what: str) -> Path:
            """A file of the same stem wins, since a folder may hold several solutions."""
            files = [each for each in files if each.stem == self._path.stem] or files
            if len(files) == 1:
                return files[0]
            found = " and ".join(file.name for file in files) or "no file beside it"
            remedy = "Name the one that you mean" if files else "Add one"
            raise KitError(
                f"{self._path} needs {what}, and finds it in {found}. {remedy}, {_BY_HAND}."
            )

        if "PYBIND11_MODULE" not in self._code():
            own = _functions(self._code())
            callers = [each for each in bindings if own & _called(neighbours[each])] or bindings
            self._add_with_headers(entry := only(callers, "a PYBIND11_MODULE"))
        offered = {f: _functions(code) for f, code in neighbours.items() if f not in bindings}
        while needed := {
            name: [file for file in offered if name in offered[file]]
            for name in sorted(_declared(self._code()) - _functions(self._code()))
            if any(name in names for names in offered.values())
        }:
            name, files = needed.popitem()
            self._add_with_headers(chosen := only(files, f"the function {name}"))
            del offered[chosen]
        return entry

    def _code(self) -> str:
        return "\n".join(without_comments(as_read(text)) for text in self.texts.values())

    def _add_with_headers(self, file: Path) -> None:
        text = self.read(file)
        if file.suffix.lower() in (*SOURCE_SUFFIXES, *UNIT_SUFFIXES):
            with suppress(UnusableError):  # the solution's reader reports it
                IncludeExpander(self.read, [self._path.parent]).expand(text, file.parent)


def _named_sources(tree: ast.Module, file: Path) -> Iterator[Path]:
    for node in nodes_of(tree, ast.Constant):
        name = node.value if isinstance(node.value, str) else ""
        if re.fullmatch(r"\w[\w./ -]{0,200}", name) and name.endswith((*SOURCE_SUFFIXES, ".ptx")):
            yield Path(os.path.normpath(file.parent / name))


def _functions(code: str) -> set[str]:
    return {name for name, _ in host_functions(code)}


def _called(code: str) -> set[str]:
    return set(re.findall(r"\b\w+\b", code))


def _declared(code: str) -> set[str]:
    """The functions that it has a prototype of."""
    prototype = r"\b(?!return\b|else\b)\w+[\s*&>]+(\w+)\s*\([^;{}]*\)\s*;"
    return set(re.findall(prototype, code))


def _python_parameters(text: str) -> int:
    """How many arguments `run` needs. 0 if that cannot be read, as with *args."""
    with suppress(SyntaxError, ValueError, RecursionError):
        tree, name = ast.parse(text), _ENTRY
        for node in reversed(tree.body):
            match node:
                case ast.FunctionDef(defined, given) if defined == name:
                    return len(given.posonlyargs + given.args) - len(given.defaults)
                case ast.Assign([ast.Name(defined)], ast.Name(other)) if defined == name:
                    name = other
    return 0


def _cpp_parameters(code: str) -> int:
    bound = _BINDING.search(without_comments(code))
    # A template's arguments, as in std::array<int, 2>, have commas of their own.
    functions = dict(host_functions(re.sub(r"<[\w:\s,]*>", "", code)))
    return len([each for each in functions.get(bound[1] if bound else _ENTRY, ()) if each])
