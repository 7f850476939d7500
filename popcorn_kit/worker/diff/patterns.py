"""Naming the pattern in a set of wrong elements: what they hold, and where they lie."""

from collections.abc import Iterator
from itertools import combinations, pairwise, product
from math import prod

import torch

from popcorn_kit.model.difference import Pattern
from popcorn_kit.worker.poison import consists_of

_SAMPLE_SIZE = 20_000
_MIN_ELEMENTS = 4  # fewer wrong elements than this fit any pattern by chance
_SHIFTS = [sign * step for step in (*range(1, 9), 16, 32, 64, 128) for sign in (1, -1)]


class Mismatch:
    """A wrong output, with an evenly spaced sample of its wrong elements at flat `indices`."""

    def __init__(
        self, got: torch.Tensor, want: torch.Tensor, mask: torch.Tensor, poison: int | None
    ) -> None:
        self.mask, self.shape, self.all_want = mask, tuple(mask.shape), want
        self.count = int(mask.count_nonzero())
        step, chunk = -(-self.count // _SAMPLE_SIZE), 1 << 24
        self.indices = torch.cat(
            [
                part.nonzero()[::step, 0] + number * chunk
                for number, part in enumerate(mask.view(-1).split(chunk))
            ]
        )
        self.got, self.want = got[self.indices].double(), want[self.indices].double()
        unpoisoned = torch.zeros_like(self.indices, dtype=torch.bool)
        self.poisoned = unpoisoned if poison is None else consists_of(got[self.indices], poison)

    def is_explained_by(self, guess: torch.Tensor, where: torch.Tensor | None = None) -> bool:
        """Whether `guess` is far nearer to the output than the reference is, nearly everywhere."""
        near = (self.got - guess).abs() < 0.05 * (self.got - self.want).abs()
        near = near if where is None else near[where]
        is_enough = len(near) >= max(_MIN_ELEMENTS, len(self.indices) / 2)
        return is_enough and bool(near.float().mean() > 0.95)


def find_patterns(mismatch: Mismatch) -> tuple[Pattern, ...]:
    """At most one pattern in the wrong values, followed by the patterns in their positions."""
    finders = (_special_values, _transposed, _shifted, _scaled)
    value = next((pattern for finder in finders for pattern in finder(mismatch)), None)
    positions = (*_tail(mismatch), *_along_axes(mismatch)) or tuple(_frame(mismatch))
    return (value, *positions) if value else positions


def _special_values(m: Mismatch) -> Iterator[Pattern]:
    def share(mask: torch.Tensor) -> str:
        return (
            "every wrong element" if mask.all() else f"{mask.float().mean():.0%} of the wrong ones"
        )

    if m.poisoned.any():
        yield Pattern("never-written", f"never written: {share(m.poisoned)} kept the kit's poison")
    if m.got.isnan().any():
        yield Pattern("nan", f"NaN in {share(m.got.isnan())}")
    if m.want.isnan().all():
        yield Pattern("nan", "NaN is dropped: the reference has NaN at every wrong element")
    if (m.got == 0).all():
        yield Pattern("zero", "every wrong element is 0")


def _transposed(m: Mismatch) -> Iterator[Pattern]:
    for first, second in combinations(range(len(m.shape)), 2):
        swapped = m.all_want.view(m.shape).transpose(first, second)
        if m.is_explained_by(swapped.take(m.indices)):
            yield Pattern("transposed", f"transposed: axes {first} and {second} are swapped")


def _shifted(m: Mismatch) -> Iterator[Pattern]:
    for axis, length in enumerate(m.shape):
        stride = prod(m.shape[axis + 1 :])
        coordinate = m.indices // stride % length
        for shift in (shift for shift in _SHIFTS if abs(shift) < length):
            inside = (coordinate >= shift) & (coordinate - shift < length)
            source = (m.indices - shift * stride).clamp(0, len(m.all_want) - 1)
            if m.is_explained_by(m.all_want[source], inside):
                text = f"shifted by {shift:+} along axis {axis}: got[i] = want[i{-shift:+}]"
                yield Pattern("shifted", text)


def _scaled(m: Mismatch) -> Iterator[Pattern]:
    factor = (m.got / m.want).nanmedian()
    if m.is_explained_by(m.want * factor):
        yield Pattern("scaled", f"scaled: got = {factor:.6g} × want")
    offset = (m.got - m.want).nanmedian()
    if m.is_explained_by(m.want + offset):
        yield Pattern("offset", f"offset: got = want {offset:+.6g}")


def _tail(m: Mismatch) -> Iterator[Pattern]:
    total = m.mask.numel()
    length = total - int(m.indices[0])
    if total > _MIN_ELEMENTS and length <= total / 2 and m.count > 0.75 * length:
        yield Pattern("tail", f"only the tail: the last {length:,} of {total:,} elements")


def _along_axes(m: Mismatch) -> Iterator[Pattern]:
    rank = len(m.shape)
    for axis, length in enumerate(m.shape):
        noun = {1: "column", 2: "row"}.get(rank - axis, "slice") if rank > 1 else "element"
        counts = m.mask.view(prod(m.shape[:axis]), length, -1).any(2).sum(0)
        bad: list[int] = counts.nonzero()[:, 0].tolist()
        good: list[int] = (counts == 0).nonzero()[:, 0].tolist()
        # A stray element or two at an edge is not a border.
        is_dense = m.count >= 0.05 * len(bad) * m.mask.numel() / length and m.count > 1
        is_thin = len(bad) <= max(1, length // 4) and length > 2
        if rank > 1 and is_dense and is_thin and good[-1] - good[0] == len(good) - 1:
            ends = (("first", good[0]), ("last", length - 1 - good[-1]))
            sides = [f"{end} {n} {noun}s" if n > 1 else f"{end} {noun}" for end, n in ends if n]
            which = "one border" if len(sides) == 1 else "both borders"
            yield Pattern("border", f"{which} of axis {axis}: the {' and the '.join(sides)}")
        elif period := _period(bad, length):
            text = f"every {_ordinal(period)} {noun} (axis {axis}), from index {bad[0]}"
            yield Pattern("every-nth", text)
        elif period := _period(good, length):
            text = f"all but every {_ordinal(period)} {noun} (axis {axis}), from index {good[0]}"
            yield Pattern("every-nth", text)


def _frame(m: Mismatch) -> Iterator[Pattern]:
    """Find wrong elements that lie only in a thin frame around the last two or three axes."""
    for axes, width in product((2, 3), (1, 2, 3, 4)):
        if len(m.shape) >= axes and min(m.shape[-axes:]) > 4 * width:
            inner = m.mask
            for axis in range(-axes, 0):
                inner = inner.narrow(axis, width, m.shape[axis] - 2 * width)
            frame_size = m.mask.numel() - inner.numel()
            if not inner.any() and m.count >= max(_MIN_ELEMENTS, 0.05 * frame_size):
                yield Pattern("border", f"the borders of the last {axes} axes, {width} deep")
                return


def _period(indices: list[int], length: int) -> int | None:
    """The step between `indices`, if they are evenly spaced along the whole axis."""
    steps = {after - before for before, after in pairwise(indices)}
    if len(indices) < 3 or len(steps) != 1 or (step := steps.pop()) < 2:
        return None
    return step if indices[0] <= step and indices[-1] + step >= length else None


def _ordinal(number: int) -> str:
    suffixes = {} if 10 < number % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{suffixes.get(number % 10, 'th')}"
