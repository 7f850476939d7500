"""Comparing a result with the reference's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf

import torch

from popcorn_kit.model.difference import Difference, Element
from popcorn_kit.model.protocol import Symptom
from popcorn_kit.worker.diff.error_map import error_map
from popcorn_kit.worker.diff.patterns import Mismatch, find_patterns
from popcorn_kit.worker.pytrees import members, tensors

Tolerance = tuple[float, float]  # rtol, atol

_CHUNK = 1 << 24  # keeps the temporaries small beside a gigabyte of output
_WORST = 5


def form_faults(result: object, expected: Sequence[torch.Tensor]) -> Iterator[Symptom]:
    """Everything about a result except its values."""
    is_tuple = isinstance(result, tuple | list)
    if is_tuple != (len(expected) > 1) or len(members(result)) != len(expected):
        wanted = "one tensor" if len(expected) == 1 else f"a tuple of {len(expected)} tensors"
        yield Symptom("result-type", f"The result is {_kind(result)}. Return {wanted}.")
        return
    for got, want in zip(members(result), expected, strict=True):
        yield from _type_faults(got) or _mismatches(got, want, "the contract's")


def inferred_form_faults(result: object, expected: Sequence[torch.Tensor]) -> Iterator[Symptom]:
    """Without a contract, the reference's form may be only one of several that are allowed."""
    if len(found := tensors(result)) != len(expected):
        wanted = "one tensor" if len(expected) == 1 else f"{len(expected)} tensors"
        message = f"The result is {_kind(result)}, but the reference gives {wanted}."
        yield Symptom("result-type", message, warn_only=True)
        return
    for got, want in zip(found, expected, strict=True):
        warnings = [replace(s, warn_only=True) for s in _mismatches(got, want, "the reference's")]
        yield from (_type_faults(got) if type(want) is torch.Tensor else []) or warnings


def _type_faults(got: object) -> list[Symptom]:
    """Anything but a plain tensor can put off its work until the checker looks."""
    if type(got) is not torch.Tensor or got.layout != torch.strided:
        return [Symptom("result-type", f"The result is {_kind(got)}. Return a plain tensor.")]
    names = ", ".join(name for name in vars(got) if hasattr(torch.Tensor, name))
    message = f"The result overrides {names}. Return a plain tensor."
    return [Symptom("result-type", message)] if names else []


def _mismatches(got: torch.Tensor, want: torch.Tensor, whose: str) -> list[Symptom]:
    return [
        Symptom(f"result-{name}", f"The result's {name} is {has}, but {whose} is {needs}.")
        for name, has, needs in (
            ("shape", list(got.shape), list(want.shape)),
            ("dtype", got.dtype, want.dtype),
            ("device", got.device, want.device),
        )
        if has != needs
    ]


def _kind(value: object) -> str:
    if value is None:
        return "None"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    if type(value) is torch.Tensor:
        return "one tensor" if value.layout == torch.strided else f"a {value.layout} tensor"
    return f"a {type(value).__name__}"


def compare(
    result: Sequence[torch.Tensor], expected: Sequence[torch.Tensor], tolerance: Tolerance
) -> Difference:
    """The first member that is wrong, or else the one that comes nearest to it."""
    differences = [
        replace(_measure(_numbers(got), _numbers(want), tolerance), output=index)
        for index, (got, want) in enumerate(zip(result, expected, strict=True))
    ]
    wrong = next((difference for difference in differences if difference.wrong), None)
    return wrong or max(differences, key=lambda difference: difference.tolerance_used)


def explain(
    difference: Difference,
    got: torch.Tensor,
    want: torch.Tensor,
    tolerance: Tolerance,
    poison: int | None,
    with_map: bool = False,
) -> Difference:
    """Add the worst elements, the patterns and the map."""
    got, want = _numbers(got).reshape(-1), _numbers(want).reshape(-1)
    masks = []
    candidates: list[tuple[float, int]] = []
    for number, chunks in enumerate(zip(got.split(_CHUNK), want.split(_CHUNK), strict=True)):
        wrong, error, share = _errors(*chunks, tolerance)
        badness = torch.where(wrong, share if _is_inexact(want, tolerance) else error, -1)
        top = badness.topk(min(_WORST, int(wrong.count_nonzero())))
        positions = (top.indices + number * _CHUNK).tolist()
        candidates += zip((-top.values).tolist(), positions, strict=True)
        masks.append(wrong)
    shape = difference.shape or (1,)
    mask = torch.cat(masks).view(shape)
    worst = tuple(
        Element(_coordinates(at, difference.shape), got[at].item(), want[at].item())
        for _, at in sorted(candidates)[:_WORST]
    )
    patterns = find_patterns(Mismatch(got, want, mask, poison))
    picture = error_map(mask) if with_map else None
    return replace(difference, worst=worst, patterns=patterns, map=picture)


def _numbers(tensor: torch.Tensor) -> torch.Tensor:
    """As real numbers of a type that torch can compute with."""
    if tensor.is_complex():
        return torch.view_as_real(tensor.detach().resolve_conj())
    is_narrow = tensor.is_floating_point() and tensor.element_size() == 1
    return tensor.detach().float() if is_narrow else tensor.detach()


def _measure(got: torch.Tensor, want: torch.Tensor, tolerance: Tolerance) -> Difference:
    shape, total = tuple(want.shape), want.numel()
    if (got.dtype == want.dtype and torch.equal(got, want)) or not total:
        return Difference(shape, 0, total, 0.0, 0.0, 0.0)
    rows = []
    for mine, theirs in zip(*(each.reshape(-1).split(_CHUNK) for each in (got, want)), strict=True):
        wrong, error, share = _errors(mine, theirs, tolerance)
        figures = (
            wrong.count_nonzero(),
            error.max(),
            _ratio(error, theirs.abs()).max(),
            share.max(),
        )
        rows.append(torch.stack([figure.double() for figure in figures]))
    table = torch.stack(rows)
    max_abs, max_rel, used = table[:, 1:].amax(0).tolist()
    return Difference(shape, int(table[:, 0].sum()), total, max_abs, max_rel, used)


def _is_inexact(want: torch.Tensor, tolerance: Tolerance) -> bool:
    return want.is_floating_point() and any(tolerance)


def _errors(
    got: torch.Tensor, want: torch.Tensor, tolerance: Tolerance
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Which elements are wrong, their absolute errors, and the share of the tolerance used."""
    rtol, atol = tolerance if _is_inexact(want, tolerance) else (0.0, 0.0)
    same = (got == want) | (got.isnan() & want.isnan())
    got, want = got.double(), want.double()  # poison over a tolerance overflows fp32
    error = (got - want).abs().nan_to_num(inf, inf).masked_fill(same, 0)
    share = _ratio(error, atol + rtol * want.abs())
    return (share > 1 if rtol or atol else ~same), error, share


def _ratio(error: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    return (error / scale).nan_to_num(inf, inf).masked_fill(error == 0, 0)


def _coordinates(position: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    index: list[int] = []
    for length in reversed(shape):
        position, coordinate = divmod(position, length)
        index.insert(0, coordinate)
    return tuple(index)
