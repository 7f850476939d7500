"""A workload's inputs. From the same state of torch's generator, they are the evaluator's."""

import math
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch

from popcorn_kit.model.execbench import Definition, Operand, Workload
from popcorn_kit.worker.device import DEVICE

_Shape = tuple[int, ...]
_FULL_FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
_NORM = r"(?:.*_norm|norm|.*layernorm|.*norm[0-9]*)"
_PROJECTION = r"(?:weight|.*_(?:weights?|projs?|weight_matrix))[0-9]*"
_POSITIVE = r"(?:rstd|std|variance|var|.*_(?:rstd|std|var))[0-9]*|.*_variance"
_BINARY_MASK = r"(?:x|text|aspect_ratio|drop|attention)_mask"
_BINARY_WORDS = ("binary", "{0, 1}", "0 or 1", "1.0 for valid", "0.0 for masked")
_DECAY_RANGES = {"A": (-1, -0.001), "A_log": (-5, -1), "A_cumsum": (-0.1, 0), "g": (-5, 0)}
# Halfway between fp4's magnitudes. A tie goes to the even code.
_FP4_MIDPOINTS = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5)


def dtype_of(operand: Operand) -> torch.dtype:
    name = "float4_e2m1fn_x2" if operand.dtype == "float4_e2m1" else operand.dtype
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def make_inputs(
    definition: Definition,
    workload: Workload,
    sizes: dict[str, int],
    generator: Callable[..., Any] | None,
) -> list[Any]:
    custom = generator(sizes | workload.scalars, DEVICE) if generator else {}

    def value(operand: Operand) -> Any:
        name, shape = operand.name, operand.shape(sizes)
        if name in workload.scalars:
            return workload.scalars[name]
        if name in workload.stored:
            return _stored(workload.stored[name]).to(DEVICE).view(dtype_of(operand)).view(shape)
        if name in workload.custom:
            if name not in custom:
                raise KeyError(f"{definition.generator} returns no {name}")
            return custom[name].to(DEVICE) if torch.is_tensor(custom[name]) else custom[name]
        if operand.axes is None:
            return _plain((), dtype_of(operand)).item()
        tensor = _by_role(operand, shape)
        return tensor.softmax(-1) if (definition.op_type, name) == ("sampling", "probs") else tensor

    return list(map(value, definition.inputs))


@cache
def _stored(file: str) -> torch.Tensor:
    raw = bytearray(Path(file).read_bytes())
    return torch.frombuffer(raw, dtype=torch.uint8) if raw else torch.empty(0, dtype=torch.uint8)


def _by_role(operand: Operand, shape: _Shape) -> torch.Tensor:
    """Values that suit what the tensor's name or description says it is. The first rule wins."""
    dtype, name, told = dtype_of(operand), operand.name, operand.description.lower()
    if dtype not in _FULL_FLOATS:
        return _plain(shape, dtype)

    def is_named(pattern: str) -> bool:
        return bool(re.fullmatch(pattern, name))

    def normal(drawn_as: torch.dtype = dtype) -> torch.Tensor:
        return torch.randn(shape, dtype=drawn_as, device=DEVICE)

    if is_named(f"{_NORM}_(?:weight|bias)"):
        return torch.full(shape, name.endswith("weight"), dtype=dtype, device=DEVICE)
    is_causal = is_named("(?:attention|causal)_mask") or (
        "attention mask" in told and "causal" in told
    )
    if is_causal and len(shape) > 1 and shape[-1] == shape[-2]:
        return torch.full(shape, torch.finfo(dtype).min, dtype=dtype, device=DEVICE).triu(1)
    if is_named(_BINARY_MASK) or (is_named(".*_mask") and any(w in told for w in _BINARY_WORDS)):
        return torch.randint(2, shape, device=DEVICE).to(dtype)
    if is_named("(?:cos|sin)(?:_cached)?|rope_(?:cos|sin)"):
        angles = normal(torch.float32).clamp_(-math.pi, math.pi)
        return (angles.cos() if "cos" in name else angles.sin()).to(dtype)
    if is_named(_POSITIVE):
        return normal().abs() + 0.1
    if name in _DECAY_RANGES:
        decays = torch.empty(shape, dtype=dtype, device=DEVICE).uniform_(*_DECAY_RANGES[name])
        return decays.cumsum(-1) if name == "A_cumsum" else decays
    if is_named("(?:attn|attention|routing)_weights") or ("softmax" in told and "output" in told):
        return normal(torch.float32).softmax(-1).to(dtype)
    if is_named(_PROJECTION) and len(shape) > 1:
        return normal() / math.sqrt(shape[-1])
    return _plain(shape, dtype)


def _plain(shape: _Shape, dtype: torch.dtype) -> torch.Tensor:
    if dtype == torch.float64:
        raise ValueError("the evaluator draws no random float64 input. Make it a custom one")
    if not dtype.is_floating_point:
        limits = {torch.bool: (0, 2), torch.int8: (-128, 128)}.get(dtype, (-1024, 1024))
        return torch.randint(*limits, shape, dtype=dtype, device=DEVICE)
    if dtype in _FULL_FLOATS:
        return torch.randn(shape, dtype=dtype, device=DEVICE)
    values = torch.randn(shape, dtype=torch.float32, device=DEVICE)
    if dtype != torch.float4_e2m1fn_x2:
        return values.clamp_(-2, 2).to(dtype)
    size, codes = values.abs(), (values < 0).to(torch.uint8) * 8
    for code, midpoint in enumerate(_FP4_MIDPOINTS):
        codes += size >= midpoint if code % 2 else size > midpoint
    return (codes[..., 0::2] + 16 * codes[..., 1::2]).view(dtype)
