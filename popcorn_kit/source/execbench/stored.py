"""Inputs that a workload takes from safetensors files."""

import os
from dataclasses import dataclass
from pathlib import Path

from popcorn_kit.errors import KitError
from popcorn_kit.source.execbench import schema
from popcorn_kit.source.execbench.json_files import MAX_BYTES, field_error, parsed, validated

MAX_STORED_BYTES = 1 << 30  # for one problem, since each worker gets a copy
_ROOT_VARIABLE = "FLASHINFER_TRACE_DIR"  # the evaluator's
_LEVELS = 5  # from data/benchmark/SUBSET/NAME up to the checkout
_DTYPES = {
    **{"float64": "F64", "float32": "F32", "float16": "F16", "bfloat16": "BF16", "bool": "BOOL"},
    **{"int64": "I64", "int32": "I32", "int16": "I16", "int8": "I8"},
    **{"float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2"},
    **dict.fromkeys(("float4_e2m1", "float4_e2m1fn_x2"), "F4"),
}


@dataclass(frozen=True)
class StoredInput:
    """One tensor, and what the definition expects of it. Its file is opened only when needed."""

    workloads: Path
    line: int
    name: str
    path: str
    key: str
    dtype: str
    shape: tuple[int, ...]
    nbytes: int

    def read(self) -> bytes:
        path = self._find()
        with path.open("rb") as file:
            header_bytes = int.from_bytes(file.read(8), "little")
            if not 0 < header_bytes <= MAX_BYTES:
                remedy = "If it is a Git LFS pointer, run `git lfs pull`."
                raise self._error("path", f"names {path}, which is no safetensors file. {remedy}")
            header = parsed(file.read(header_bytes), f"The header of {path}")
            if not (isinstance(header, dict) and self.key in header):
                raise self._error("tensor_key", f"names no tensor of {path}. Fix it.")
            tensor = validated(schema.StoredTensor, header[self.key], path)
            self._require_form(tensor, path)
            start, end = tensor.data_offsets
            file.seek(min(8 + header_bytes + start, path.stat().st_size))
            raw = file.read(self.nbytes)
        if not len(raw) == end - start == self.nbytes:
            raise self._error("path", f"names {path}, which is damaged. Download it again.")
        return raw

    def _require_form(self, tensor: schema.StoredTensor, path: Path) -> None:
        shape = list(tensor.shape)
        if tensor.dtype == "F4" and shape:  # the file counts numbers, and torch counts pairs
            shape[-1] //= 2
        found, wanted = f"{tensor.dtype[:20]}{shape}", f"{_DTYPES[self.dtype]}{list(self.shape)}"
        if found != wanted:
            reason = f"is {found} in {path}, but the definition needs {wanted}. Fix one of them."
            raise self._error("tensor_key", reason)

    def _find(self) -> Path:
        """Like the evaluator, drop the path's first folders until it leads to a file."""
        roots = [*map(Path, filter(None, [os.environ.get(_ROOT_VARIABLE)]))]
        roots += self.workloads.parents[:_LEVELS]
        parts = Path(self.path).parts
        for start in range(min(len(parts), _LEVELS)):
            for root in roots:
                if os.path.isfile(path := root.joinpath(*parts[start:])):  # noqa: PTH113 (it never raises)
                    return path
        raise self._error(
            "path",
            f"names {self.path[:300]}, which is not here. Download the dataset flashinfer-trace, "
            f"as SOL-ExecBench's script does, and set {_ROOT_VARIABLE} if it lies elsewhere.",
        )

    def _error(self, field: str, reason: str) -> KitError:
        return field_error(f"{self.workloads}:{self.line}", f"inputs.{self.name}.{field}", reason)
