"""Whether an output matches the reference's, by the evaluator's rule."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from popcorn_kit.model.execbench import MatchRule
from popcorn_kit.worker.diff.compare import as_real, chunks
from popcorn_kit.worker.emulation.tensors import unemulated

_LARGEST_ZERO = 2.0**-75  # to the evaluator, which tests a norm in fp32
_BINS = 100


@dataclass(frozen=True)
class Match:
    total: int
    outliers: int  # the elements beyond the tolerance
    max_error: float
    complaint: str | None  # continues a sentence about the output; None if it is accepted


def match(got: torch.Tensor, want: torch.Tensor, rule: MatchRule) -> Match:
    with unemulated(got, want) as (got, want):
        rows = [_figures(*pair, rule) for pair in _chunks(got, want, rule)]
        table = torch.stack(rows).tolist() if rows else [[0] * 5]
    totals, outliers, errors, our_sizes, their_sizes = zip(*table, strict=True)
    total, count, error = int(sum(totals)), int(sum(outliers)), max(errors)
    complaint = None
    if not all(map(math.isfinite, our_sizes)):
        complaint = "has NaN or infinity, which the evaluator refuses"
    elif not all(map(math.isfinite, their_sizes)):
        complaint = "has NaN or infinity in the reference, which the evaluator refuses"
    elif (
        max(our_sizes) <= _LARGEST_ZERO < max(their_sizes) and total >= got.numel()
    ):  # else it has -inf
        complaint = "is all zeros, and the reference's is not"
    elif total and 1 - count / total < rule.matched_ratio:
        complaint = (
            f"has {count:,} of {total:,} elements beyond the tolerance, "
            f"and {100 * rule.matched_ratio:g}% must be within it"
        )
    elif rule.error_cap is not None and error > rule.error_cap:
        complaint = f"is off by up to {error:.3g}, and max_error_cap is {rule.error_cap:g}"
    return Match(total, count, error, complaint)


def tolerance_used(got: torch.Tensor, want: torch.Tensor, rule: MatchRule) -> float:
    """For an accepted output: the least share of the tolerance that enough elements are within."""
    with unemulated(got, want) as (got, want):
        counts = torch.zeros(_BINS + 1, dtype=torch.float64, device="cpu")
        for ours, theirs in _chunks(got, want, rule):
            error, bound = (ours - theirs).abs_(), rule.atol + rule.rtol * theirs.abs()
            bins = error.div_(bound).nan_to_num_(0, 1).clamp_(max=1).mul_(_BINS).ceil_()
            counts += bins.to(torch.uint8).bincount(minlength=_BINS + 1).cpu()
        needed = rule.matched_ratio * counts.sum()
        return int((counts.cumsum(0) < needed).sum()) / _BINS


def _chunks(
    got: torch.Tensor, want: torch.Tensor, rule: MatchRule
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Pairs of fp32 pieces. Where the rule allows -inf on both sides, those are left out."""
    for pair in chunks(as_real(got), as_real(want)):
        ours, theirs = (each.float() for each in pair)
        if rule.allows_negative_infinity:
            is_counted = ~(ours.isneginf() & theirs.isneginf())
            ours, theirs = ours[is_counted], theirs[is_counted]
        if len(ours):
            yield ours, theirs


def _figures(ours: torch.Tensor, theirs: torch.Tensor, rule: MatchRule) -> torch.Tensor:
    """The count, the outliers, the largest error, and each side's largest magnitude."""
    error, size = (ours - theirs).abs_(), theirs.abs()
    outliers = (error > rule.atol + rule.rtol * size).count_nonzero()
    largest = torch.stack([error.max(), ours.abs().max(), size.max()])
    return torch.cat(
        [torch.stack([torch.full_like(outliers, len(ours)), outliers]).double(), largest]
    )
