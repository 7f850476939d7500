"""Giving variables their offsets in a state space."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from popcorn_kit.emulator.ptx.syntax import Module, Variable, bits_of


class Extent(NamedTuple):
    name: str
    start: int
    size: int


@dataclass
class Bank:
    """Variables one after another, with `gap` bytes before each that belong to none."""

    gap: int = 0
    size: int = 0
    extents: list[Extent] = field(default_factory=list)

    def add(self, variable: Variable) -> int:
        alignment = variable.alignment or max(bits_of(variable.type) // 8, 1)
        start = aligned(self.size + self.gap, alignment)
        self.extents.append(Extent(variable.name, start, variable.size))
        self.size = start + variable.size
        return start


def aligned(size: int, alignment: int) -> int:
    return size + -size % alignment


def packed(variables: Iterable[Variable]) -> Bank:
    bank = Bank()
    for variable in variables:
        bank.add(variable)
    return bank


def constant_bank(module: Module) -> Bank:
    return packed(each for each in module.variables.values() if each.space == "const")
