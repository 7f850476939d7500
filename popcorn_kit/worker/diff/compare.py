"""Comparing a result with the reference's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf

import torch

from popcorn_kit.model.difference import Difference, Element
from popcorn_kit.model.protocol import Symptom
from popcorn_kit.worker.diff.error_map import error_map
from popcorn_kit.worker.diff.patterns import Mismatch, find_patterns
from popcorn_kit.worker.emulation.scaled_products import FP4, decoded
from popcorn_kit.worker.emulation.tensors import unemulated
from popcorn_kit.worker.poison import HUGE, consists_of
from popcorn_kit.worker.pytrees import is_plain_tensor, members, tensors

Tolerance = tuple[float, float]  # rtol, atol

# The temporaries stay small beside a gigabyte of output, and on a CPU they stay in its cache.
_GPU_CHUNK, _CPU_CHUNK = 1 << 24, 1 << 17
_CLEARLY_WITHIN = 0.99  # a share of the tolerance whose margin far exceeds fp32's rounding
_WORST_COUNT = 5
_ROUNDING_UNITS = 64  # in the last place of the largest result


def form_faults(
    result: object,
    expected: Sequence[torch.Tensor],
    other_dtypes: Sequence[torch.dtype] = (),
    whose: str = "the contract's",
) -> Iterator[Symptom]:
    """What is wrong with a result's form: its type, length, shapes, dtypes and devices."""
    is_tuple = isinstance(result, tuple | list)
    if is_tuple != (len(expected) > 1) or len(members(result)) != len(expected):
        wanted = "one tensor" if len(expected) == 1 else f"a tuple of {len(expected)} tensors"
        yield Symptom("result-type", f"The result is {_kind(result)}. Return {wanted}.")
        return
    for got, want in zip(members(result), expected, strict=True):
        yield from _type_faults(got) or _mismatches(got, want, whose, other_dtypes)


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
    """The difference of the first wrong output, or else of the one nearest to the tolerance.

    An output that is off only by rounding gives way to one that is clearly wrong.
    """
    differences = []
    for index, pair in enumerate(zip(result, expected, strict=True)):
        with unemulated(*pair) as (got, want):
            found = _measure(as_real(got), as_real(want), tolerance)
            is_rounding = bool(found.wrong) and _is_rounding(got, want, found.max_abs)
        differences.append(replace(found, output=index, is_rounding=is_rounding or None))
    if wrong := [difference for difference in differences if difference.wrong]:
        return next((each for each in wrong if not each.is_rounding), wrong[0])
    return max(differences, key=lambda difference: difference.tolerance_used)


def _is_rounding(got: torch.Tensor, want: torch.Tensor, error: float) -> bool:
    if not want.is_floating_point() or want.element_size() == 1:
        return False
    limits = torch.finfo(want.dtype)
    if error == inf and want.dtype == got.dtype == torch.float16:
        # A sum near the largest number can overflow by its last bit.
        got, want = (each.detach().clamp(limits.min, limits.max) for each in (got, want))
        error = _measure(got, want, (0, 0)).max_abs
    units = _ROUNDING_UNITS if want.element_size() > 2 else 1  # halves are summed as floats
    largest = float(want.detach().abs().nan_to_num(0, 0, 0).max())
    return error <= units * limits.eps * largest


def explain(
    difference: Difference,
    got: torch.Tensor,
    want: torch.Tensor,
    tolerance: Tolerance,
    poison: int | None,
    with_map: bool = False,
) -> Difference:
    """Return `difference` with its worst elements, its patterns and, if asked, its error map."""
    with unemulated(got, want) as pair:
        got, want = (as_real(each).reshape(-1) for each in pair)
        mask, positions = _wrong_elements(got, want, tolerance)
        mask = mask.view(difference.shape or (1,))
        # Even a call that was not poisoned can get memory that was. Four such bytes are no chance.
        is_conclusive = poison is not None or pair[0].element_size() >= 4
        worst = tuple(
            Element(
                _coordinates(at, difference.shape),
                got[at].item(),
                want[at].item(),
                (is_conclusive and bool(consists_of(got[at : at + 1], HUGE))) or None,
            )
            for at in positions
        )
        patterns = find_patterns(Mismatch(got, want, mask, poison))
        picture = error_map(mask) if with_map else None
    is_poisoned = any(each.is_poison for each in worst) or None
    return replace(difference, worst=worst, patterns=patterns, map=picture, is_poisoned=is_poisoned)


def _wrong_elements(
    got: torch.Tensor, want: torch.Tensor, tolerance: Tolerance
) -> tuple[torch.Tensor, list[int]]:
    """A mask of the wrong elements of flat tensors, and the positions of the worst."""
    masks = []
    candidates: list[tuple[float, int]] = []
    start = 0
    for pair in chunks(got, want):
        wrong, error, share = _errors(*pair, tolerance)
        badness = torch.where(wrong, share if _has_tolerance(want, tolerance) else error, -1)
        top = badness.topk(min(_WORST_COUNT, int(wrong.count_nonzero())))
        positions = (top.indices + start).tolist()
        candidates += zip((-top.values).tolist(), positions, strict=True)
        masks.append(wrong)
        start += len(wrong)
    return torch.cat(masks), [at for _, at in sorted(candidates)[:_WORST_COUNT]]


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    """Convert complex, fp8, fp4 and bool tensors to real types that torch can compute with."""
    if tensor.dtype == torch.bool:
        return tensor.to(torch.uint8)
    if tensor.dtype == FP4:
        return decoded(torch.atleast_1d(tensor))
    if tensor.is_complex():
        return torch.view_as_real(tensor.detach().resolve_conj())
    is_narrow = tensor.is_floating_point() and tensor.element_size() == 1
    return tensor.detach().float() if is_narrow else tensor.detach()


def _measure(got: torch.Tensor, want: torch.Tensor, tolerance: Tolerance) -> Difference:
    shape, total = tuple(want.shape), want.numel()
    if (got.dtype == want.dtype and torch.equal(got, want)) or not total:
        return Difference(shape, 0, total, 0.0, 0.0, 0.0)
    table = torch.stack([_figures(ours, theirs, tolerance) for ours, theirs in chunks(got, want)])
    max_abs, rel_of_all, rel_of_wrong, used = table[:, 1:].amax(0).tolist()
    count = int(table[:, 0].sum())
    # A right element whose target is 0 has an infinite relative error, which would hide the rest.
    return Difference(shape, count, total, max_abs, rel_of_wrong if count else rel_of_all, used)


def chunks(got: torch.Tensor, want: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    size = _GPU_CHUNK if want.is_cuda else _CPU_CHUNK
    return zip(got.reshape(-1).split(size), want.reshape(-1).split(size), strict=True)


def _figures(got: torch.Tensor, want: torch.Tensor, tolerance: Tolerance) -> torch.Tensor:
    """The count of wrong elements, then the largest absolute error, relative error of all elements
    and of the wrong ones, and share of the tolerance.
    """
    if _has_tolerance(want, tolerance) and got.is_floating_point():
        # Most results are finite and right, which a few passes in fp32 can show.
        dtype = torch.float64 if torch.float64 in (got.dtype, want.dtype) else torch.float32
        error, size = (got.to(dtype) - want.to(dtype)).abs_(), want.to(dtype).abs()
        used = error.div(size.mul(tolerance[0]).add_(tolerance[1])).max()
        if used < _CLEARLY_WITHIN:
            relative, zero = (error / size).nan_to_num_(0, inf).max(), torch.zeros_like(used)
            return torch.stack([zero, error.max(), relative, zero, used]).double()
    wrong, error, share = _errors(got, want, tolerance)
    relative = _ratio(error, want.abs())
    figures = (
        wrong.count_nonzero(),
        error.max(),
        relative.max(),
        relative.masked_fill(~wrong, 0).max(),
        share.max(),
    )
    return torch.stack([figure.double() for figure in figures])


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
