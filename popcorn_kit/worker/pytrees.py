"""Inputs and results: tensors and other values, nested in tuples, lists and dicts."""

import copy
from dataclasses import fields, is_dataclass
from typing import Any, TypeAlias, TypeGuard

import torch
from torch.utils import _pytree as pytree

Data: TypeAlias = Any


def leaves(data: Data) -> list[Any]:
    return pytree.tree_leaves(data)


def with_leaves(like: Data, items: list[Any]) -> Data:
    """`items` nested in the same structure as `like`."""
    return pytree.tree_unflatten(items, pytree.tree_structure(like))


def tensors(data: Data) -> tuple[torch.Tensor, ...]:
    return tuple(item for item in leaves(data) if isinstance(item, torch.Tensor))


def is_all_tensors(data: Data) -> bool:
    return all(isinstance(item, torch.Tensor) for item in leaves(data))


def is_plain_tensor(item: object) -> TypeGuard[torch.Tensor]:
    """Whether it is a dense tensor, and of no subclass."""
    return type(item) is torch.Tensor and item.layout == torch.strided


def in_memory_order(tensor: torch.Tensor) -> torch.Tensor:
    """A view with its dimensions sorted by stride. It is contiguous if the tensor has no gaps."""
    if tensor.is_contiguous():
        return tensor
    return tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))


def layout(data: Data) -> tuple[object, ...]:
    """The tensors' shapes, dtypes and strides. Inputs of equal layout can use the same memory."""
    return tuple(
        (item.shape, item.dtype, item.stride()) if isinstance(item, torch.Tensor) else None
        for item in leaves(data)
    )


def clone(data: Data, keeps_strides: bool = False) -> Data:
    """A copy. Like torch's, it closes a slice's gaps and fills a broadcast, unless told not to."""
    return pytree.tree_map(_copy_with_strides if keeps_strides else _copy, data)


def memory_span(tensor: torch.Tensor) -> torch.Tensor:
    """A flat view from the tensor's first element to its last, with any gaps."""
    reach = zip(tensor.shape, tensor.stride(), strict=True)
    span = 1 + sum((size - 1) * stride for size, stride in reach) if tensor.numel() else 0
    return tensor.detach().as_strided((span,), (1,))


def members(result: Any) -> tuple[Any, ...]:
    """The items of a tuple or list, or else the one value as a tuple."""
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def summary(item: object) -> str:
    """A short description, such as `float32[4, 8]`."""
    if isinstance(item, torch.Tensor):
        return f"{str(item.dtype).removeprefix('torch.')}{list(item.shape)}"
    if isinstance(item, dict):
        return "{" + ", ".join(f"{key}: {summary(value)}" for key, value in item.items()) + "}"
    if isinstance(item, tuple | list):
        return f"({', '.join(map(summary, item))})"
    return repr(item) if isinstance(item, int | float | str | None) else type(item).__name__


def features(data: Data) -> dict[str, str]:
    """The shapes and plain settings as literals, by the expression that reads each from `data`."""
    found = {}
    for path, item in pytree.tree_flatten_with_path(data)[0]:
        place = f"data{pytree.keystr(path)}"
        if isinstance(item, torch.Tensor):
            found[f"{place}.shape"] = repr(tuple(item.shape))
        elif isinstance(item, int | str):
            found[place] = repr(item)
    return found


def _copy_with_strides(item: Any) -> Any:
    if not is_plain_tensor(item) or in_memory_order(item).is_contiguous():
        return _copy(item)
    copied = memory_span(item).clone().as_strided(item.shape, item.stride())
    return copied.requires_grad_(item.requires_grad)


def _copy(item: Any) -> Any:
    if isinstance(item, torch.Tensor):
        return item.detach().clone().requires_grad_(item.requires_grad)
    # These may hold tensors that a call changes, such as a KV cache or weights.
    if isinstance(item, torch.nn.Module):
        return copy.deepcopy(item)
    if is_dataclass(item) and not isinstance(item, type):
        item = copy.copy(item)
        for field in fields(item):
            object.__setattr__(item, field.name, clone(getattr(item, field.name)))  # even if frozen
    return item
