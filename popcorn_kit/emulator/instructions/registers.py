"""Where a kernel's registers and literals lie in a warp's register file."""

import struct
from dataclasses import dataclass, field

from popcorn_kit.emulator.ptx.syntax import Number, Register, Symbol, UnsupportedError, bits_of

LANES = 32
# A register's place is first known relative to the end of the literals, and has this bit set.
AFTER_LITERALS = 1 << 40


@dataclass(frozen=True)
class Literal:
    value: int
    bits: int
    variable: str = ""  # the global variable whose address is to be added
    is_shared: bool = False  # then the block's rank is to be added


@dataclass
class RegisterFile:
    """Literals are registers too, so that handlers need not tell them apart."""

    dynamic_shared_start: int
    owners: dict[str, str]  # maps a register to the one whose storage it reuses
    literals: dict[Literal, int] = field(default_factory=dict)
    literal_bytes: int = 4 * LANES  # offset 0 stands for "no register"
    register_bytes: int = 0
    _registers: dict[str, int] = field(default_factory=dict)

    def register(self, register: Register) -> int:
        key = self.owners.get(register.key, register.key)
        if key not in self._registers:
            self._registers[key] = AFTER_LITERALS + self.register_bytes
            self.register_bytes += stored_bits(register.bits) // 8 * LANES
        return self._registers[key]

    def literal(self, operand: Number | Symbol, kind: str) -> int:
        bits = stored_bits(bits_of(kind))
        if isinstance(operand, Number):
            literal = Literal(literal_bits(operand, kind), bits)
        else:
            start = self.dynamic_shared_start if operand.space == "dynamic" else 0
            literal = Literal(
                start + operand.offset, bits, operand.name, operand.space in ("shared", "dynamic")
            )
        if literal not in self.literals:
            self.literals[literal] = self.literal_bytes
            self.literal_bytes += bits // 8 * LANES
        return self.literals[literal]


def stored_bits(bits: int) -> int:
    """Predicates and narrow registers take 32 bits for each lane."""
    return max(bits, 32)


def literal_bits(number: Number, kind: str) -> int:
    """The bits of a number that is used as a value of type `kind`."""
    if kind == "pred":
        return int(bool(number.value))
    if kind in ("f32", "f64") and number.kind != kind:
        size, code = (4, "<f") if number.kind == "f32" else (8, "<d")
        is_float = number.kind != "int"
        raw = (number.value % (1 << 8 * size)).to_bytes(size, "little")
        value = struct.unpack(code, raw)[0] if is_float else number.value
        try:
            return int.from_bytes(struct.pack("<f" if kind == "f32" else "<d", value), "little")
        except OverflowError:
            raise UnsupportedError(f"the literal {value} as .{kind}") from None
    return number.value % (1 << bits_of(kind))
