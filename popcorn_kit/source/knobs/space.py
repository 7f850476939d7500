"""The search space: all combinations of the knobs' values."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import TypeAlias

from popcorn_kit.model.tuning import Knob, Settings
from popcorn_kit.source.knobs.bounds import Interval
from popcorn_kit.source.knobs.requirements import Requirement

Point: TypeAlias = tuple[int, ...]  # for each knob, the position of its value

_MAX_EXACT_COUNT = 200_000
_SAMPLE_SIZE = _MAX_STEPS = 50_000


@dataclass(frozen=True)
class Space:
    knobs: tuple[Knob, ...]
    requirements: Sequence[Requirement] = ()

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return tuple(len(knob.values) for knob in self.knobs)

    @property
    def combinations(self) -> int:
        return math.prod(self.sizes)

    @cached_property
    def count(self) -> int:
        """How many combinations meet the requirements; an estimate unless `is_count_exact`."""
        subspace = self._constrained
        free = self.combinations // subspace.combinations
        if self._listed is not None:
            return free * len(self._listed)
        if self.is_count_exact:
            return free * sum(map(subspace.allows, product(*map(range, subspace.sizes))))
        allowed = sum(map(subspace.allows, islice(subspace.shuffled(seed=0), _SAMPLE_SIZE)))
        return self.combinations * max(allowed, 1) // _SAMPLE_SIZE

    @property
    def is_count_exact(self) -> bool:
        return self._constrained.combinations <= _MAX_EXACT_COUNT or self._listed is not None

    def settings(self, point: Point) -> Settings:
        return {knob.name: knob.values[at] for knob, at in zip(self.knobs, point, strict=True)}

    def point(self, settings: Settings) -> Point | None:
        """The point with these settings, or None if they lie outside the space."""
        if any(knob.span and isinstance(settings.get(knob.name), str) for knob in self.knobs):
            return None  # range.index would scan the whole range for a string
        try:
            point = tuple(knob.values.index(settings[knob.name]) for knob in self.knobs)
        except (KeyError, ValueError):
            return None
        return point if self.allows(point) else None

    def allows(self, point: Point) -> bool:
        settings = self.settings(point)
        return all(requirement.holds(settings) for requirement in self.requirements)

    def shuffled(self, seed: int) -> Iterator[Point]:
        """Every allowed combination once, perhaps among others, in pseudo-random order."""
        if self._listed is None:
            yield from map(self._point_at, _permutation(self.combinations, seed))
            return
        constrained = self._constrained.knobs
        free = Space(tuple(knob for knob in self.knobs if knob not in constrained))
        for index in _permutation(self.count, seed):
            rest, at = divmod(index, len(self._listed))
            own, others = iter(self._listed[at]), iter(free._point_at(rest))
            yield tuple(next(own if knob in constrained else others) for knob in self.knobs)

    def neighbours(self, point: Point) -> Iterator[Point]:
        """The points one step away in one knob. In a categorical knob, any change is one step."""
        for axis, (knob, at) in enumerate(zip(self.knobs, point, strict=True)):
            size = self.sizes[axis]
            for other in range(size) if knob.is_categorical else (at - 1, at + 1):
                if other != at and 0 <= other < size:
                    yield (*point[:axis], other, *point[axis + 1 :])

    def _point_at(self, index: int) -> Point:
        point = []
        for size in self.sizes:
            index, at = divmod(index, size)
            point.append(at)
        return tuple(point)

    @cached_property
    def _listed(self) -> list[Point] | None:
        """The allowed points of a large `_constrained`, if ruling out regions finds all quickly."""
        subspace = self._constrained
        if subspace.combinations <= _MAX_EXACT_COUNT:
            return None
        whole = {knob.name: bounds for knob in subspace.knobs if (bounds := _bounds(knob))}
        prefixes: list[Point] = [()]
        steps = 0
        for size in subspace.sizes:
            if (steps := steps + len(prefixes) * size) > _MAX_STEPS:
                return None
            longer = ((*prefix, at) for prefix in prefixes for at in range(size))
            prefixes = [prefix for prefix in longer if subspace._may_allow(prefix, whole)]
        return list(filter(subspace.allows, prefixes))

    def _may_allow(self, prefix: Point, whole: dict[str, Interval]) -> bool:
        chosen = (
            (knob.name, knob.values[at]) for knob, at in zip(self.knobs, prefix, strict=False)
        )
        ranges = whole | {name: (v, v) for name, v in chosen if isinstance(v, int)}
        return all(requirement.may_hold(ranges) for requirement in self.requirements)

    @cached_property
    def _constrained(self) -> "Space":
        """The subspace of the knobs that appear in a requirement."""
        names = {name for requirement in self.requirements for name in requirement.names}
        return Space(tuple(knob for knob in self.knobs if knob.name in names), self.requirements)


def _bounds(knob: Knob) -> Interval | None:
    values = (knob.values[0], knob.values[-1]) if knob.span else knob.choices
    integers = [value for value in values if isinstance(value, int)]
    return (min(integers), max(integers)) if len(integers) == len(values) else None


def _permutation(total: int, seed: int) -> Iterator[int]:
    rng, bits = random.Random(seed), max(total.bit_length(), 8)
    keys = [(rng.getrandbits(bits) | 1, rng.getrandbits(bits)) for _ in range(3)]
    for index in range(1 << bits):
        # Each step is invertible, so together they permute the integers below 2**bits.
        for factor, offset in keys:
            index = (index * factor + offset) % (1 << bits)
            index ^= index >> bits // 2
        if index < total:
            yield index
