"""Evaluating the arithmetic that defines one axis by others, as in `(seq_len + 127) // 128`."""

import ast
import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any

LARGEST = 2**62
_MAX_LENGTH, _MAX_EXPONENT = 1000, 64
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


def evaluate(expression: str, sizes: Mapping[str, int]) -> int:
    """The expression's value. A ValueError's message continues a sentence about the expression."""
    if len(expression) > _MAX_LENGTH:
        raise ValueError(f"has more than {_MAX_LENGTH:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(expression, mode="eval")
        value = _value(tree.body, sizes)
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError("is not an arithmetic expression") from None
    except ArithmeticError as error:
        raise ValueError(f"cannot be evaluated: {error}") from None
    if value != int(value):
        raise ValueError(f"is {value}, which is not a whole number")
    return int(value)


def _value(node: ast.expr, sizes: Mapping[str, int]) -> float:
    match node:
        case ast.Constant(int(value) | float(value)):
            pass
        case ast.Name(name) if name in sizes:
            value = sizes[name]
        case ast.Name(name):
            raise ValueError(f"uses {name}, which no earlier axis defines")
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            value = _OPERATORS[type(sign)](_value(operand, sizes))
        case ast.BinOp(left, kind, right) if type(kind) in _OPERATORS:
            first, second = _value(left, sizes), _value(right, sizes)
            if isinstance(kind, ast.Pow) and abs(first) > 1 and second > _MAX_EXPONENT:
                raise OverflowError("a power is too large")
            value = _OPERATORS[type(kind)](first, second)
        case _:
            raise ValueError("may hold only numbers, axes, brackets and + - * / // % **")
    if isinstance(value, complex) or not abs(value) <= LARGEST**2:
        raise OverflowError("a value is out of range")
    return value
