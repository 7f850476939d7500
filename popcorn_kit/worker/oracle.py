"""The staged problem: its inputs, its reference and its contract."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any, TypeAlias

import torch

from popcorn_kit.protocol import CaseInfo, Contract, Described
from popcorn_kit.specs import Spec
from popcorn_kit.worker.settings import Settings

Data: TypeAlias = tuple[Any, ...]


class Oracle:
    def __init__(self) -> None:
        with _no_bytecode():
            self.task, self.inputs, self.reference = map(
                import_module, ("task", "inputs", "reference")
            )
        self.modules: list[ModuleType] = [self.task, self.inputs, self.reference]
        self.modules += [sys.modules["utils"]] if "utils" in sys.modules else []
        self.tolerance: tuple[float, float] = self.task.RTOL, self.task.ATOL
        self.settings = Settings()

    def contract(self) -> Contract:
        edge_cases = {label: tuple(specs) for label, specs in self.inputs.edge_cases().items()}
        fills = tuple(self.inputs.FILLS)
        return Contract(*self.tolerance, self.task.LEGAL, self.task.SHAPE_STEPS, fills, edge_cases)

    def inspect(self, spec: Spec) -> CaseInfo:
        try:
            read, written = self.task.traffic(spec)
            return CaseInfo(spec, self.task.is_legal(spec), read, written, self.task.flops(spec))
        except ArithmeticError:  # a stride of 0, say
            return CaseInfo(spec, False, 0, 0, 0)

    def describe(self, spec: Spec) -> Described:
        data = self.generate(spec)
        return Described(tuple(map(_summary, data)), tuple(map(_summary, self.expected(data))))

    def generate(self, spec: Spec) -> Data:
        arguments = {key: value for key, value in spec.items() if key != "fill"}
        with self.settings.restored():
            data: Data = self.reference.generate_input(**arguments)
            if "fill" in spec:
                self.inputs.FILLS[spec["fill"]](data[0])
        return data

    def expected(self, data: Data) -> tuple[torch.Tensor, ...]:
        """From a private copy, since a reference may write into the tuple's own buffer."""
        with self.settings.restored():
            return members(self.reference.ref_kernel(clone(data)))

    def complaint(self, private: Data, result: object) -> str | None:
        """What the problem's own checker has against a result. It may write into `private`."""
        try:
            with self.settings.restored():
                passed, message = self.reference.check_implementation(private, result)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            return f"The checker cannot read the result ({type(error).__name__}: {error})."
        return None if passed else str(message)


def clone(data: Data) -> Data:
    return tuple(item.clone() if isinstance(item, torch.Tensor) else item for item in data)


def members(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def _summary(item: object) -> str:
    if isinstance(item, torch.Tensor):
        return f"{str(item.dtype).removeprefix('torch.')}{list(item.shape)}"
    return repr(item)


@contextmanager
def _no_bytecode() -> Iterator[None]:
    """Staged files change faster than the one-second stamps that validate a .pyc."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before
