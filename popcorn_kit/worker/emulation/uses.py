"""The GPU memory that one of torch's operators reads and writes."""

import sys
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from popcorn_kit.emulator import abi
from popcorn_kit.emulator.footprints import Footprint, Ranges, Use
from popcorn_kit.model.protocol import SourceLine
from popcorn_kit.worker.emulation.operator_work import is_view, only_allocates

_OVERWRITING = ("copy_", "fill_", "zero_", "normal_", "uniform_", "random_")
# Indices or a mask decide which elements of their first argument these access.
_SELECTIVE = ("index", "_index", "gather", "scatter", "masked_", "embedding", "take", "put")


def submission_line() -> SourceLine | None:
    """The line of the submission that is running."""
    frame: FrameType | None = sys._getframe()
    while frame and Path(frame.f_code.co_filename).name != "submission.py":
        frame = frame.f_back
    return SourceLine("", frame.f_lineno) if frame else None


def operator_uses(operator: Any, args: Any, kwargs: dict[str, Any], result: Any) -> Footprint:
    name, line = operator._schema.name.partition("::")[2], submission_line()
    if is_view(operator) or only_allocates(operator):
        return Footprint(name, ())
    uses, storages = [], set()
    needs_values = not (name.endswith("_like") or name.startswith("new_"))
    for index, (key, is_written, is_out) in enumerate(_arguments(operator)):
        is_read = needs_values and not (is_out or (is_written and name in _OVERWRITING))
        for tensor in _tensors(args[index] if index < len(args) else kwargs.get(key)):
            storages.add(tensor.untyped_storage().data_ptr())
            for kind in [abi.READ] * is_read + [abi.WRITE] * is_written:
                use = tensor_use(tensor, kind, line)
                uses.append(use._replace(is_upper_bound=not index and name.startswith(_SELECTIVE)))
    new = (each for each in _tensors(result) if each.untyped_storage().data_ptr() not in storages)
    uses += [tensor_use(each, abi.WRITE, line) for each in new]
    return Footprint(name, uses, allows_early_start=name not in ("copy_", "_to_copy"))


def reading(value: Any, reader: str = "the caller") -> Footprint:
    line = submission_line()
    return Footprint(reader, [tensor_use(each, abi.READ, line) for each in _tensors(value)])


@cache
def _arguments(operator: Any) -> list[tuple[str, bool, bool]]:
    return [
        (each.name, bool(each.alias_info and each.alias_info.is_write), each.is_out)
        for each in operator._schema.arguments
    ]


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    for each in tree_leaves(value):
        if (
            type(each) in (torch.Tensor, torch.nn.Parameter)
            and each.layout == torch.strided
            and each.numel()
        ):
            yield each


def tensor_use(tensor: torch.Tensor, kind: int, line: SourceLine | None) -> Use:
    start, width = tensor.data_ptr(), tensor.itemsize
    sizes = zip(tensor.stride(), tensor.shape, strict=True)
    axes = sorted((stride * width, size) for stride, size in sizes if stride and size > 1)
    end = start + width + sum(step * (size - 1) for step, size in axes)
    while axes and axes[0][0] <= width:
        step, size = axes.pop(0)
        width += step * (size - 1)
    return Use(
        start, end, kind, line, cache(partial(_rows, start, width, tuple(axes))) if axes else None
    )


def _rows(start: int, width: int, axes: Iterable[tuple[int, int]]) -> Ranges:
    starts = [start]
    for step, size in axes:
        starts = [each + n * step for n in range(size) for each in starts]
    return [(each, each + width) for each in sorted(starts)]
