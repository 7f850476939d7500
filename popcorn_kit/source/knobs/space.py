"""The search space: all combinations of the knobs' values, which are never held in a list."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import TypeAlias

from popcorn_kit.model.tuning import Knob, Settings
from popcorn_kit.source.knobs.requirements import Requirement

Point: TypeAlias = tuple[int, ...]  # for each knob, the position of its value

_MAX_EXACT_COUNT = 200_000
_SAMPLE_SIZE = 50_000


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
        if self.is_count_exact:
            return free * sum(map(subspace.allows, product(*map(range, subspace.sizes))))
        allowed = sum(map(subspace.allows, islice(subspace.shuffled(seed=0), _SAMPLE_SIZE)))
        return self.combinations * max(allowed, 1) // _SAMPLE_SIZE

    @property
    def is_count_exact(self) -> bool:
        return self._constrained.combinations <= _MAX_EXACT_COUNT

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
        """Every combination once, allowed or not, in pseudo-random order."""
        rng, total = random.Random(seed), self.combinations
        bits = max(total.bit_length(), 8)
        keys = [(rng.getrandbits(bits) | 1, rng.getrandbits(bits)) for _ in range(3)]
        for index in range(1 << bits):
            # Each step is invertible, so together they permute the integers below 2**bits.
            for factor, offset in keys:
                index = (index * factor + offset) % (1 << bits)
                index ^= index >> bits // 2
            if index < total:
                yield self._point_at(index)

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
    def _constrained(self) -> "Space":
        """The subspace of the knobs that appear in a requirement."""
        names = {name for requirement in self.requirements for name in requirement.names}
        return Space(tuple(knob for knob in self.knobs if knob.name in names), self.requirements)
