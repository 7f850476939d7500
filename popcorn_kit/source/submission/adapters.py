"""Files written for another site, wrapped so that they run like a submission.

This module knows how to build each site's file. The problem decides how to call its entry point:
`adapters/SITE.py` in the problem's folder defines `as_custom_kernel(entry)`.
"""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from popcorn_kit.base.cuda.source_text import without_comments
from popcorn_kit.errors import KitError
from popcorn_kit.source.dependencies import reached
from popcorn_kit.source.problem import Problem, built_in_problems
from popcorn_kit.source.problem.kernelbench import STAGED_NAME
from popcorn_kit.source.submission.bundle import Bundle
from popcorn_kit.source.submission.includes import IncludeExpander
from popcorn_kit.source.submission.limits import clean_text, read_bytes
from popcorn_kit.source.submission.literals import literal

ENTRY = "adapted_kernel"  # not custom_kernel, which a ModelNew file may use for something else
_ENTRY_POINTS = {
    "kernelbench": re.compile(r"^[ \t]*(?:class +ModelNew\b|ModelNew *=)", re.MULTILINE),
    "sakana": re.compile(r'\bdef\s*\(\s*"forward"'),
    "tensara_python": re.compile(r"^def +solution *\(", re.MULTILINE),
    "tensara": re.compile(r"\bvoid\s+solution\s*\("),
}
_TAKES_DATA = re.compile(r"^def +custom_kernel *\(\s*\w+\s*(?::[^(),]*)?,?\s*\)", re.MULTILINE)
_KINDS = {
    "sakana": "a Sakana-style file, which exports forward",
    "tensara": 'a Tensara file, which defines extern "C" solution',
}
_OTHER_PROBLEMS = {"sakana": ", or a KernelBench problem's .py file"}
_TENSARA_FLAGS = [
    *("-O2", "-std=c++20"),
    # torch's build turns these operators off. Tensara's build leaves them on.
    *(f"-U__CUDA_NO_{name}__" for name in ("HALF_OPERATORS", "HALF_CONVERSIONS")),
    *(f"-U__CUDA_NO_{name}__" for name in ("HALF2_OPERATORS", "BFLOAT16_CONVERSIONS")),
]
# Tensara builds for sm_90a and sm_100a, which have instructions that sm_90 and sm_100 lack.
_TENSARA_ARCHITECTURE = """[
        f"-gencode=arch=compute_{major}0a,code=sm_{major}0a"
        for major in (9, 10)
        if torch.cuda.get_device_capability() == (major, 0)
    ]"""
_LOADER = """import ctypes

import torch
from torch.utils.cpp_extension import load_inline

SOURCE = {source}

built = load_inline(
    name={name!r},
    cpp_sources="",
    cuda_sources=SOURCE,
    extra_cuda_cflags={flags},
    no_implicit_headers=True,
    is_python_module={is_module},
)"""


@dataclass(frozen=True)
class Adapter:
    """A problem's code that wraps one site's entry point as `custom_kernel`."""

    site: str
    code: str
    shares_names: bool = False  # KernelBench runs a solution in its problem's namespace

    def around_python(self, bundled: Bundle, source: str, path: Path) -> Bundle:
        """The bundle of a Python file, with the adapter appended."""
        lines, origins = bundled.text.split("\n"), list(bundled.origins)
        if self.shares_names:
            at = _end_of_futures(bundled.text)
            lines.insert(at, f"from {Path(STAGED_NAME).stem} import *")
            origins.insert(at, (path, 1))
        entry = "ModelNew" if self.site == "kernelbench" else "solution"
        text = "\n".join(lines) + self._footer(entry, _model_uses_custom_kernel(source))
        origins += [(path, self._entry_line(source))] * (text.count("\n") + 1 - len(origins))
        return replace(bundled, text=text, origins=tuple(origins), adapter_start=len(lines) + 1)

    def around_cuda(self, source: str, path: Path, texts: Mapping[Path, str]) -> Bundle:
        """A Python bundle that builds the .cu file with load_inline and adapts its entry point."""
        code, headers = with_headers(texts.get(path, source), path, texts)
        is_module = self.site == "sakana"
        named = re.search(r"PYBIND11_MODULE\s*\(\s*(?!TORCH_EXTENSION_NAME)(\w+)", code, re.ASCII)
        text = _LOADER.format(
            source=literal(code),
            name=named[1] if named else self.site,
            flags=repr(["-O3"]) if is_module else f"{_TENSARA_FLAGS!r} + {_TENSARA_ARCHITECTURE}",
            is_module=is_module,
        ) + self._footer("built.forward" if is_module else "ctypes.CDLL(built).solution")
        origins = ((path, self._entry_line(source)),) * (text.count("\n") + 1)
        return Bundle(text, origins, headers, {path: source}, adapter_start=1)

    def _footer(self, entry: str, is_name_taken: bool = False) -> str:
        names = ENTRY if is_name_taken else f"custom_kernel = {ENTRY}"
        return f"\n\n\n{self.code}\n\n{names} = as_custom_kernel({entry})\n"

    def _entry_line(self, source: str) -> int:
        found = _ENTRY_POINTS[self.site].search(source)
        return source.count("\n", 0, found.start()) + 1 if found else 1


def is_cuda(path: Path) -> bool:
    return path.suffix.lower() == ".cu"


def site_of(path: Path, source: str, problem: Problem | None = None) -> str | None:
    """The other site that the file was written for.

    None for a GPU MODE submission, and for a .cu file without a known entry point.
    """
    if is_cuda(path):
        code = without_comments(source)
        return next((s for s in ("sakana", "tensara") if _ENTRY_POINTS[s].search(code)), None)
    if not _ENTRY_POINTS["kernelbench"].search(source):
        is_tensaras = (
            _ENTRY_POINTS["tensara_python"].search(source) and "custom_kernel" not in source
        )
        return "tensara_python" if is_tensaras else None
    # ModelNew may be just a wrapper around a custom_kernel(data) that can be called directly.
    if problem and problem.has_contract and _TAKES_DATA.search(source):
        return None
    has_entry = re.search(r"(?m)^[ \t]*(?:def +custom_kernel\b|custom_kernel *[=:])", source)
    return None if has_entry and not _model_uses_custom_kernel(source) else "kernelbench"


def adapter_for(site: str, problem: Problem, path: Path) -> Adapter | None:
    if site in problem.adapters:
        file = problem.adapters[site]
        return Adapter(site, file.read_text("utf-8-sig"), STAGED_NAME in problem.files)
    if not is_cuda(path):
        return None  # the file then counts as a submission that lacks custom_kernel
    names = ", ".join(each.name for each in built_in_problems() if site in each.adapters)
    raise KitError(
        f"{path} is {_KINDS[site]}, and {problem.name} does not take those. With --problem, "
        f"choose one that does: {names}{_OTHER_PROBLEMS.get(site, '')}."
    )


def with_headers(
    source: str, path: Path, texts: Mapping[Path, str] = {}
) -> tuple[str, dict[Path, str]]:
    """The source with its local headers inlined, and the text of each of those headers."""
    headers: dict[Path, str] = {}

    def read(file: Path) -> str:
        return headers.setdefault(file, texts.get(file) or clean_text(read_bytes(file), file))

    return IncludeExpander(read, []).expand(source, path.parent), headers


def _model_uses_custom_kernel(source: str) -> bool:
    """Whether ModelNew uses something named custom_kernel, which is then a helper of the model."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return False
    return "custom_kernel" in reached(tree.body, "ModelNew")[1]


def _end_of_futures(text: str) -> int:
    """The last line of the `__future__` imports, which must stay first; 0 if there are none."""
    imports = (each for each in ast.parse(text).body if isinstance(each, ast.ImportFrom))
    return max((each.end_lineno or 0 for each in imports if each.module == "__future__"), default=0)
