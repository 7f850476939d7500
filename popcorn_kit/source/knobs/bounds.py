"""Ruling out a whole region of a search space, by interval arithmetic on a requirement."""

import ast
import math
from collections.abc import Mapping

Interval = tuple[float, float]
_ANYTHING: Interval = (-math.inf, math.inf)


def may_hold(node: ast.expr, ranges: Mapping[str, Interval]) -> bool:
    """False only if the condition fails for all values in `ranges`, which are by knob name."""
    match node:
        case ast.BoolOp(op, operands):
            join = all if isinstance(op, ast.And) else any
            return join(may_hold(each, ranges) for each in operands)
        case ast.Compare(first, ops, rest):
            sides = [_interval(each, ranges) for each in (first, *rest)]
            return all(map(_may_compare, ops, sides, sides[1:]))
    return True


def _may_compare(op: ast.cmpop, left: Interval, right: Interval) -> bool:
    match op:
        case ast.Lt():
            return left[0] < right[1]
        case ast.LtE():
            return left[0] <= right[1]
        case ast.Gt():
            return left[1] > right[0]
        case ast.GtE():
            return left[1] >= right[0]
        case ast.Eq():
            return left[0] <= right[1] and left[1] >= right[0]
    return True


def _interval(node: ast.expr, ranges: Mapping[str, Interval]) -> Interval:
    match node:
        case ast.Constant(int(value)):
            return value, value
        case ast.Name(name):
            return ranges.get(name, _ANYTHING)
        case ast.UnaryOp(ast.USub(), operand):
            low, high = _interval(operand, ranges)
            return -high, -low
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() as op, right):
            first, second = _interval(left, ranges), _interval(right, ranges)
            if _ANYTHING in (first, second):
                return _ANYTHING
            ends = [
                a * b if isinstance(op, ast.Mult) else a + b if isinstance(op, ast.Add) else a - b
                for a in first
                for b in second
            ]
            return min(ends), max(ends)
    return _ANYTHING
