"""Parsing an instruction's operands."""

import ast
import operator
import re
import struct
from collections.abc import Callable
from functools import lru_cache

from popcorn_kit.emulator.ptx.syntax import Address, Group, Name, Number, Operand, UnsupportedError

NAME = r"[A-Za-z_$%][\w$]*"
_NAMED = re.compile(rf"(!?)\s*(?:generic\(({NAME})\)|({NAME}(?:\.\w+)?))\s*([+-].*)?", re.DOTALL)
_HEX_FLOAT = re.compile(r"(-?)0(?:[fF]([0-9a-fA-F]{8})|[dD]([0-9a-fA-F]{16}))")
_DECIMAL_FLOAT = re.compile(r"[+-]?(?:\d+\.\d*|\.\d+|\d+(?=[eE]))(?:[eE][+-]?\d+)?")
_OPERATORS: dict[type, Callable[..., int]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor},
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.LShift: lambda value, count: value << count % 64,
}


def parse_operands(text: str) -> tuple[Operand, ...]:
    """Split at the commas outside brackets. Raise UnsupportedError for what cannot be read."""
    if not text.strip():
        return ()
    parts, depth, start = [], 0, 0
    for mark in re.finditer(r"[,{}\[\]()]", text):
        depth += (mark[0] in "{[(") - (mark[0] in "}])")
        if mark[0] == "," and not depth:
            parts.append(text[start : mark.start()])
            start = mark.end()
    return tuple(_operand(part.strip()) for part in (*parts, text[start:]))


@lru_cache(maxsize=1 << 14)
def _operand(text: str) -> Operand:
    brackets = text[:1] + text[-1:]
    if brackets == "{}":
        items = parse_operands(text[1:-1])
        return items[0] if len(items) == 1 else Group("{", items)
    if brackets == "[]" and (items := parse_operands(text[1:-1])):
        return _address(*items)
    if brackets == "()" and re.match(rf"\(\s*(?:{NAME}|\))", text):
        return Group("(", parse_operands(text[1:-1]))
    if re.fullmatch(rf"{NAME}\s*\|\s*{NAME}", text):
        return Group("|", parse_operands(text.replace("|", ",")))
    if named := _NAMED.fullmatch(text):
        if named[3] == "WARP_SZ" and not named[4]:
            return Number(32)
        return Name(named[2] or named[3], bool(named[1]), _integer(named[4] or "0"))
    if hexadecimal := _HEX_FLOAT.fullmatch(text):
        digits = hexadecimal[2] or hexadecimal[3]
        sign = bool(hexadecimal[1]) << 4 * len(digits) - 1
        return Number(int(digits, 16) ^ sign, "f32" if hexadecimal[2] else "f64")
    if _DECIMAL_FLOAT.fullmatch(text):
        return Number(int.from_bytes(struct.pack("<d", float(text)), "little"), "f64")
    return Number(_integer(text))


def _address(base: Operand, *rest: Operand) -> Address:
    coordinates = tuple(
        item for each in rest for item in (each.items if isinstance(each, Group) else (each,))
    )
    if isinstance(base, Name):
        return Address(Name(base.text), base.offset, coordinates)
    return Address(base, 0, coordinates)


def _integer(text: str) -> int:
    """The value of a constant expression, which inline assembly may hold."""

    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(sign, operand):
                return _OPERATORS[type(sign)](value(operand))
            case ast.BinOp(left, sign, right):
                return _OPERATORS[type(sign)](value(left), value(right))
        raise ValueError

    python = re.sub(r"\b0(?=\d)", "0o", re.sub(r"(?<=[\da-fA-F])U\b", "", " ".join(text.split())))
    try:
        return value(ast.parse(python, mode="eval").body)
    except (SyntaxError, ValueError, KeyError, RecursionError):
        raise UnsupportedError(f"the operand `{text[:60]}`") from None
