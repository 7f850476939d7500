"""Whether an output matches the reference's, by the evaluator's rule."""

import math
from dataclasses import dataclass

import torch

from popcorn_kit.model.execbench import MatchRule
from popcorn_kit.worker.diff.compare import as_real
from popcorn_kit.worker.emulation.tensors import unemulated

_CHUNK = 1 << 26
_BINS = 100


@dataclass(frozen=True)
class Match:
    total: int
    outliers: int  # the elements beyond the tolerance
    max_error: float
    complaint: str | None  # continues a sentence about the output; None if it is accepted


def match(got: torch.Tensor, want: torch.Tensor, rule: MatchRule) -> Match:
    with unemulated(got, want) as (got, want):
        rows = [_figures(*chunks, rule) for chunks in _chunks(got, want, rule)]
        table = torch.stack(rows).tolist() if rows else [[0] * 5]
    totals, outliers, errors, our_sizes, their_sizes = zip(*table, strict=True)
    total, count, error = int(sum(totals)), int(sum(outliers)), max(errors)
    complaint = None
    if not all(map(math.isfinite, our_sizes)):
        complaint = "has NaN or infinity, which the evaluator refuses"
    elif not all(map(math.isfinite, their_sizes)):
        complaint = "has NaN or infinity in the reference, which the evaluator refuses"
    elif any(their_sizes) and not any(our_sizes) and total >= got.numel():  # else it has -inf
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
        counts = torch.zeros(_BINS + 1, dtype=torch.float64)
        for ours, theirs in _chunks(got, want, rule):
            error, bound = (ours - theirs).abs_(), rule.atol + rule.rtol * theirs.abs()
            bins = error.div_(bound).nan_to_num_(0, 1).clamp_(max=1).mul_(_BINS).ceil_()
            counts += bins.to(torch.uint8).bincount(minlength=_BINS + 1).cpu()
        needed = rule.matched_ratio * counts.sum()
        return int((counts.cumsum(0) < needed).sum()) / _BINS


def _chunks(
    got: torch.Tensor, want: torch.Tensor, rule: MatchRule
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Pairs of fp32 pieces. Where the rule allows -inf on both sides, those are left out."""
    pieces = (as_real(each).reshape(-1).split(_CHUNK) for each in (got, want))
    chunks = [(ours.float(), theirs.float()) for ours, theirs in zip(*pieces, strict=True)]
    if rule.allows_negative_infinity:
        counted = (~(ours.isneginf() & theirs.isneginf()) for ours, theirs in chunks)
        chunks = [(a[kept], b[kept]) for (a, b), kept in zip(chunks, counted, strict=True)]
    return [pair for pair in chunks if len(pair[0])]


def _figures(ours: torch.Tensor, theirs: torch.Tensor, rule: MatchRule) -> torch.Tensor:
    """The count, the outliers, the largest error, and each side's largest magnitude."""
    error, size = (ours - theirs).abs_(), theirs.abs()
    outliers = (error > rule.atol + rule.rtol * size).count_nonzero()
    largest = torch.stack([error.max(), ours.abs().max(), size.max()])
    return torch.cat(
        [torch.stack([torch.full_like(outliers, len(ours)), outliers]).double(), largest]
    )
