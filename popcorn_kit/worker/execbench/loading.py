"""Building and importing a solution's staged files, as the evaluator does."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NoReturn

from popcorn_kit.model.execbench import EntryPoint, Extension
from popcorn_kit.worker.import_hook import after_import

_B200 = 100


def load_solution(entry: EntryPoint, bundle: Path, sm: int) -> Any:
    """The module that has the entry point. `sm` is the architecture of the GPU in use."""
    if entry.extension:
        return _built(entry.extension, bundle.parent, sm)
    after_import("torch.utils.cpp_extension", _forbid_builds)
    sys.meta_path.insert(0, _BundleFinder(bundle, entry.modules))
    return import_module(entry.file.removesuffix(".py").replace("/", "."))


def _built(extension: Extension, folder: Path, sm: int) -> Any:
    from torch.utils.cpp_extension import load

    variables = filter(None, map(os.environ.get, ("CUTLASS_DIR", "CUTLASS_PATH")))
    cutlass = Path(next(variables, "/usr/local/cutlass"))
    return load(
        name="benchmark_kernel",
        sources=[str(folder / name) for name in extension.units],
        extra_cflags=list(extension.cflags),
        extra_cuda_cflags=[*_architecture_flags(extension, sm), *extension.cuda_cflags],
        extra_ldflags=list(extension.ld_flags),
        extra_include_paths=[str(folder), f"{cutlass}/include", f"{cutlass}/tools/util/include"],
    )


def _architecture_flags(extension: Extension, sm: int) -> list[str]:
    """The evaluator's, and on another card that card's too, so that the solution runs there.

    For LOCAL alone there are none, since torch builds for the GPU that it finds.
    """
    has_own = any("-gencode" in flag or "-arch" in flag for flag in extension.cuda_cflags)
    if has_own or "B200" not in extension.hardware:
        return []
    targets = [f"{_B200}a", *([str(sm)] if "LOCAL" in extension.hardware or sm != _B200 else [])]
    return [f"-gencode=arch=compute_{each},code=sm_{each}" for each in targets]


def _forbid_builds(cpp_extension: ModuleType) -> None:
    def refuse(*arguments: object, **options: object) -> NoReturn:
        raise RuntimeError(
            "SOL-ExecBench forbids load and load_inline in a Python solution. "
            "Put the C++ in a .cu file with a PYBIND11_MODULE, and check that file."
        )

    vars(cpp_extension).update(load=refuse, load_inline=refuse)


class _BundleFinder:
    """Finds modules where Python would, and has the solution's compiled from the bundle."""

    def __init__(self, bundle: Path, modules: dict[str, tuple[int, int]]) -> None:
        lines = bundle.read_bytes().split(b"\n")
        self._bundle = bundle
        self._sources = {
            (bundle.parent / name).resolve(): b"\n" * before + b"\n".join(lines[before:][:count])
            for name, (before, count) in modules.items()
        }

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        source = self._sources.get(Path(spec.origin).resolve()) if spec and spec.origin else None
        if spec and spec.origin == str(self._bundle) and not source:  # the kit's own file
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        if not (spec and source) or name in sys.builtin_module_names:
            return None
        spec.loader = _BundleLoader(name, str(spec.origin), source.decode(), self._bundle)
        return spec


class _BundleLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, source: str, bundle: Path) -> None:
        super().__init__(name, path)
        self._source, self._bundle = source, bundle

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._source, self._bundle, "exec", dont_inherit=True)
