"""The combinations of the knobs' values. However many there are, they are never listed."""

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

_COUNTED, _SAMPLED = 200_000, 50_000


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
        """Of those that meet the requirements. It is estimated if they tie too many together."""
        free = self.combinations // self._tied.combinations
        if self.is_count_exact:
            return free * sum(map(self._tied.allows, product(*map(range, self._tied.sizes))))
        allowed = sum(map(self._tied.allows, islice(self._tied.shuffled(seed=0), _SAMPLED)))
        return self.combinations * max(allowed, 1) // _SAMPLED

    @property
    def is_count_exact(self) -> bool:
        return self._tied.combinations <= _COUNTED

    def settings(self, point: Point) -> Settings:
        return {knob.name: knob.values[at] for knob, at in zip(self.knobs, point, strict=True)}

    def point(self, settings: Settings) -> Point | None:
        """None for settings that lie outside."""
        if any(knob.span and isinstance(settings.get(knob.name), str) for knob in self.knobs):
            return None  # a range would look through all its values for it
        try:
            point = tuple(knob.values.index(settings[knob.name]) for knob in self.knobs)
        except (KeyError, ValueError):
            return None
        return point if self.allows(point) else None

    def allows(self, point: Point) -> bool:
        settings = self.settings(point)
        return all(requirement.holds(settings) for requirement in self.requirements)

    def shuffled(self, seed: int) -> Iterator[Point]:
        """Every combination once, allowed or not."""
        draw, total = random.Random(seed), self.combinations
        bits = max(total.bit_length(), 8)
        keys = [(draw.getrandbits(bits) | 1, draw.getrandbits(bits)) for _ in range(3)]
        for index in range(1 << bits):
            # Each step can be undone, so this permutes the numbers of that many bits.
            for factor, offset in keys:
                index = (index * factor + offset) % (1 << bits)
                index ^= index >> bits // 2
            if index < total:
                yield self._point_at(index)

    def neighbours(self, point: Point) -> Iterator[Point]:
        """One step in one knob. From an algorithm, every other one is a step."""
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
    def _tied(self) -> "Space":
        names = {name for requirement in self.requirements for name in requirement.names}
        return Space(tuple(knob for knob in self.knobs if knob.name in names), self.requirements)
