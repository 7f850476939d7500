"""Small stubs for torch's umbrella headers, which take nearly all of a build's time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from popcorn_kit.worker.compile.cpp_names import identifiers, unqualified_calls
from popcorn_kit.worker.compile.units import Unit

UMBRELLAS = (
    *("torch/extension.h", "torch/types.h", "torch/torch.h", "torch/all.h", "torch/python.h"),
    *("ATen/ATen.h", "ATen/Functions.h"),
)
_UMBRELLA = re.compile(rf"(?m)^[ \t]*#[ \t]*include[ \t]*[<\"]({'|'.join(UMBRELLAS)})[>\"]")
_WITH_PYTHON = re.compile(r"torch/(?:extension|python)\.h")
_PLAIN_DIRECTIVE = re.compile(r"(?m)^[ \t]*#[ \t]*(?:include|define|pragma once)\b(?:.*\\\n)*.*")
_USES_TORCH = re.compile(r"\b(?:torch|at|c10|py|pybind11)\s*::|\b(?:TORCH|AT|C10|PYBIND11)_")
# Headers that sources get implicitly through torch's. Each key is a regex for an identifier that
# needs them, and "" means always.
_STANDARD = {
    "": "cassert cfloat climits cstdint cstdio",
    "std": "algorithm array limits stdexcept string type_traits utility vector",
    r"(?:__)?half2?|__\w*2half\w*": "cuda_fp16.h",
    r"(?:__)?nv_bfloat162?|__\w*2bfloat16\w*": "cuda_bf16.h",
}
_TENSORS = {
    "": "ATen/core/Tensor.h ATen/DeviceGuard.h ATen/ops/empty_like.h ATen/TensorOperators.h",
    r"AT_DISPATCH\w*": "ATen/Dispatch.h",
    r"TORCH_LIBRARY\w*": "torch/library.h",
    r"PYBIND11_\w+|pybind11|py": "torch/csrc/Exceptions.h torch/csrc/utils/pybind.h",
}


@dataclass(frozen=True)
class HeaderStub:
    name: str
    text: str

    def install(self, unit: Unit) -> str:
        """Write the stub, and return the -I flag with which it shadows the umbrella headers."""
        folder = unit.folder / f"{unit.source.name}.{self.name}.d"
        for umbrella in UMBRELLAS:
            (folder / umbrella).parent.mkdir(parents=True, exist_ok=True)
            (folder / umbrella).write_text('#include "../stub.h"\n')
        (folder / "stub.h").write_text(f"#pragma once\n{self.text}")
        return f"-I{folder}"


def header_stubs(unit: Unit) -> Iterator[HeaderStub]:
    """The stubs that may be enough for the source, the smallest first."""
    code_before = preamble(unit)
    # A declaration before torch's headers could break them, and a stub would hide that.
    if code_before is None or _PLAIN_DIRECTIVE.sub("", code_before).strip():
        return
    used = identifiers(unit.code)
    # CUDA only: nvcc's implicit first header settles which overloads `abs` and the like have.
    if unit.is_cuda and not _USES_TORCH.search(unit.code):
        yield HeaderStub("no-headers", _includes(_STANDARD, used))
    types = _find(unit, "torch/types.h")
    aliases = types and re.search(r"(?ms)^namespace torch \{.*^\}", types.read_text())
    if aliases:
        qualified = re.findall(r"\b(?:torch|at)\s*::\s*([a-z_]\w*)", unit.code)
        # With a tensor among its arguments, a plain `sum(x)` finds at::sum too.
        called = sorted({*qualified, *unqualified_calls(unit.code)})
        operators = [header for name in called if _find(unit, header := f"ATen/ops/{name}.h")]
        text = _includes(_TENSORS, used) + _includes({"": " ".join(operators)}, used)
        if _WITH_PYTHON.search(unit.code):  # Python.h puts the float overloads in the global scope
            text += "#include <math.h>\n#include <stdlib.h>\n"
        yield HeaderStub("slim-headers", f"{text}{aliases[0]}\n")


def preamble(unit: Unit) -> str | None:
    """The code before the last umbrella #include, ignoring repeats. None if there is none."""
    first_offsets: dict[str, int] = {}
    for umbrella in _UMBRELLA.finditer(unit.code):
        first_offsets.setdefault(umbrella[1], umbrella.start())
    return unit.code[: max(first_offsets.values())] if first_offsets else None


def _includes(table: dict[str, str], used: frozenset[str]) -> str:
    return "".join(
        f"#include <{header}>\n"
        for need, headers in table.items()
        if not need or any(re.fullmatch(need, word) for word in used)
        for header in headers.split()
    )


def _find(unit: Unit, header: str) -> Path | None:
    paths = (folder / header for folder in unit.folders("-isystem"))
    return next((path for path in paths if path.is_file()), None)
