"""Comparing a result with the reference's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf

import torch

from popcorn_kit.model.difference import Difference, Element
from popcorn_kit.model.protocol import Symptom
from popcorn_kit.worker.diff.error_map import error_map
from popcorn_kit.worker.diff.patterns import Mismatch, find_patterns
from popcorn_kit.worker.pytrees import is_plain_tensor, members, tensors

Tolerance = tuple[float, float]  # rtol, atol

_CHUNK = 1 << 24  # keeps the temporaries small beside a gigabyte of output
_WORST_COUNT = 5
_ROUNDING_UNITS = 64  # in the last place of the largest result


def form_faults(
    result: object, expected: Sequence[torch.Tensor], other_dtypes: Sequence[torch.dtype] = ()
) -> Iterator[Symptom]:
    """What is wrong with a result's form: its type, length, shapes, dtypes and devices."""
    is_tuple = isinstance(result, tuple | list)
    if is_tuple != (len(expected) > 1) or len(members(result)) != len(expected):
        wanted = "one tensor" if len(expected) == 1 else f"a tuple of {len(expected)} tensors"
        yield Symptom("result-type", f"The result is {_kind(result)}. Return {wanted}.")
        return
    for got, want in zip(members(result), expected, strict=True):
        yield from _type_faults(got) or _mismatches(got, want, "the contract's", other_dtypes)


def inferred_form_faults(result: object, expected: Sequence[torch.Tensor]) -> Iterator[Symptom]:
    """`form_faults` without a contract: a mismatch only warns, as other forms may be allowed."""
    if len(found := tensors(result)) != len(expected):
        wanted = "one tensor" if len(expected) == 1 else f"{len(expected)} tensors"
        message = f"The result is {_kind(result)}, but the reference gives {wanted}."
        yield Symptom("result-type", message, warn_only=True)
        return
    for got, want in zip(found, expected, strict=True):
        warnings = [replace(s, warn_only=True) for s in _mismatches(got, want, "the reference's")]
        yield from (_type_faults(got) if type(want) is torch.Tensor else []) or warnings


def _type_faults(got: object) -> list[Symptom]:
    """Require a plain tensor, since anything else can defer its work until it is checked."""
    if not is_plain_tensor(got):
        return [Symptom("result-type", f"The result is {_kind(got)}. Return a plain tensor.")]
    names = ", ".join(name for name in vars(got) if hasattr(torch.Tensor, name))
    message = f"The result overrides {names}. Return a plain tensor."
    return [Symptom("result-type", message)] if names else []


def _mismatches(
    got: torch.Tensor, want: torch.Tensor, whose: str, other_dtypes: Sequence[torch.dtype] = ()
) -> list[Symptom]:
    return [
        Symptom(f"result-{name}", f"The result's {name} is {actual}, but {whose} is {wanted}.")
        for name, actual, wanted in (
            ("shape", list(got.shape), list(want.shape)),
            ("dtype", got.dtype, want.dtype),
            ("device", got.device, want.device),
        )
        if actual != wanted and actual not in other_dtypes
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
    """The difference of the first wrong output, or else of the one nearest to the tolerance."""
    differences = [
        replace(_measure(_as_real(got), _as_real(want), tolerance), output=index)
        for index, (got, want) in enumerate(zip(result, expected, strict=True))
    ]
    wrong = next((difference for difference in differences if difference.wrong), None)
    if wrong is None:
        return max(differences, key=lambda difference: difference.tolerance_used)
    return replace(wrong, is_rounding=_is_rounding(wrong.max_abs, expected[wrong.output]) or None)


def _is_rounding(error: float, expected: torch.Tensor) -> bool:
    if not expected.is_floating_point() or expected.element_size() == 1:
        return False
    units = _ROUNDING_UNITS if expected.element_size() > 2 else 1  # halves are summed as floats
    largest = float(expected.abs().nan_to_num(0, 0, 0).max())
    return error <= units * torch.finfo(expected.dtype).eps * largest


def explain(
    difference: Difference,
    got: torch.Tensor,
    want: torch.Tensor,
    tolerance: Tolerance,
    poison: int | None,
    with_map: bool = False,
) -> Difference:
    """Return `difference` with its worst elements, its patterns and, if asked, its error map."""
    got, want = _as_real(got).reshape(-1), _as_real(want).reshape(-1)
    masks = []
    candidates: list[tuple[float, int]] = []
    for number, chunks in enumerate(zip(got.split(_CHUNK), want.split(_CHUNK), strict=True)):
        wrong, error, share = _errors(*chunks, tolerance)
        badness = torch.where(wrong, share if _has_tolerance(want, tolerance) else error, -1)
        top = badness.topk(min(_WORST_COUNT, int(wrong.count_nonzero())))
        positions = (top.indices + number * _CHUNK).tolist()
        candidates += zip((-top.values).tolist(), positions, strict=True)
        masks.append(wrong)
    shape = difference.shape or (1,)
    mask = torch.cat(masks).view(shape)
    worst = tuple(
        Element(_coordinates(at, difference.shape), got[at].item(), want[at].item())
        for _, at in sorted(candidates)[:_WORST_COUNT]
    )
    patterns = find_patterns(Mismatch(got, want, mask, poison))
    picture = error_map(mask) if with_map else None
    return replace(difference, worst=worst, patterns=patterns, map=picture)


def _as_real(tensor: torch.Tensor) -> torch.Tensor:
    """Convert complex and 8-bit float tensors to real types that torch can compute with."""
    if tensor.is_complex():
        return torch.view_as_real(tensor.detach().resolve_conj())
    is_narrow = tensor.is_floating_point() and tensor.element_size() == 1
    return tensor.detach().float() if is_narrow else tensor.detach()


def _measure(got: torch.Tensor, want: torch.Tensor, tolerance: Tolerance) -> Difference:
    shape, total = tuple(want.shape), want.numel()
    if (got.dtype == want.dtype and torch.equal(got, want)) or not total:
        return Difference(shape, 0, total, 0.0, 0.0, 0.0)
    rows = []
    chunks = (each.reshape(-1).split(_CHUNK) for each in (got, want))
    for got_chunk, want_chunk in zip(*chunks, strict=True):
        wrong, error, share = _errors(got_chunk, want_chunk, tolerance)
        figures = (
            wrong.count_nonzero(),
            error.max(),
            (relative := _ratio(error, want_chunk.abs())).max(),
            relative.masked_fill(~wrong, 0).max(),
            share.max(),
        )
        rows.append(torch.stack([figure.double() for figure in figures]))
    table = torch.stack(rows)
    max_abs, rel_of_all, rel_of_wrong, used = table[:, 1:].amax(0).tolist()
    count = int(table[:, 0].sum())
    # A right element whose target is 0 has an infinite relative error, which would hide the rest.
    return Difference(shape, count, total, max_abs, rel_of_wrong if count else rel_of_all, used)


def _has_tolerance(want: torch.Tensor, tolerance: Tolerance) -> bool:
    return want.is_floating_point() and any(tolerance)


def _errors(
    got: torch.Tensor, want: torch.Tensor, tolerance: Tolerance
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Which elements are wrong, their absolute errors, and the share of the tolerance used."""
    rtol, atol = tolerance if _has_tolerance(want, tolerance) else (0.0, 0.0)
    same = (got == want) | (got.isnan() & want.isnan())
    got, want = got.double(), want.double()  # poison divided by a tolerance overflows fp32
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
