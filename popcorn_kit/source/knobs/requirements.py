"""%REQUIRE% expressions: arithmetic and logic over the knobs, in Python or C syntax."""

import ast
import operator
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from popcorn_kit.model.tuning import Knob, Value, number
from popcorn_kit.source.knobs.bounds import Interval, may_hold
from popcorn_kit.source.knobs.directives import KnobDirective

MAX_LENGTH = 1000
_Term = Callable[[Mapping[str, Value]], Any]
_BOOLEANS = {"true": 1, "false": 0, "True": 1, "False": 0}
# C's ! becomes ~, which has the same precedence. Python's `not` binds more loosely.
_C_WORDS = {"&&": " and ", "||": " or ", "!": "~"}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max, "abs": abs}


def _bounded(apply: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def bounded(left: Any, right: Any) -> Any:
        if right > 64 or abs(left) > 2**64:
            raise OverflowError("a power or a shift is too large")
        return apply(left, right)

    return bounded


def _c_division(left: Any, right: Any) -> Any:
    if isinstance(left, float) or isinstance(right, float):
        return left / right
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: lambda left, right: +left * +right,  # unary + rejects a string, which * would repeat
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: lambda left, right: +left % right,
    ast.Pow: _bounded(operator.pow),
    ast.LShift: _bounded(operator.lshift),
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Invert: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_C_OPERATORS = _OPERATORS | {
    ast.Div: _c_division,
    ast.Mod: lambda left, right: left - _c_division(left, right) * right,
}


class Requirement:
    """One %REQUIRE% condition, compiled to a function of the knobs' settings."""

    def __init__(self, directive: KnobDirective, knobs: Sequence[Knob]) -> None:
        self.text, self._refusal = directive.words, directive.comment.refusal
        self.names: set[str] = set()  # the knobs that the expression uses
        self._knobs = {word: knob.name for knob in knobs for word in (knob.name, knob.label)}
        self._choices = {value for knob in knobs for value in knob.choices}
        self._operators = _C_OPERATORS if directive.comment.text[0] == "/" else _OPERATORS
        if len(self.text) > MAX_LENGTH:
            raise self._refusal(f"The expression has over {MAX_LENGTH:,} characters. Split it.")
        python = re.sub(r"&&|\|\||!(?!=)", lambda word: _C_WORDS[word[0]], self.text)
        try:
            if "~" in self.text:
                raise SyntaxError
            with warnings.catch_warnings(action="ignore"):
                self._tree = ast.parse(python.strip(), mode="eval").body
                self._holds = self._compile(self._tree)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self._refusal(
                f"Cannot read {self.text[:80]!r}. Write a condition such as `THREADS * ITEMS <= "
                "4096`, with arithmetic, comparisons (== for equality), "
                "and, or, not, in, min, max and abs."
            ) from None

    def holds(self, settings: Mapping[str, Value]) -> bool:
        try:
            return bool(self._holds(settings))
        except ZeroDivisionError:
            return False
        except (TypeError, ValueError, OverflowError) as error:
            given = ", ".join(f"{name} = {settings[name]}" for name in sorted(self.names))
            raise self._refusal(f"This fails for {given}: {error}. Fix it.") from None

    def may_hold(self, ranges: Mapping[str, Interval]) -> bool:
        """False only if no integer values within `ranges` can meet it."""
        known = {word: ranges[name] for word, name in self._knobs.items() if name in ranges}
        return may_hold(self._tree, known)

    def _compile(self, node: ast.expr) -> _Term:
        match node:
            case ast.Constant(str(word)) if word not in map(str, self._choices):
                raise self._refusal(f"{word[:80]!r} is no knob's choice. Fix its spelling.")
            case ast.Constant(int() | float() | str() as constant):
                return lambda settings: _operand(constant)
            case ast.Name() | ast.Attribute():
                return self._compile_name(ast.unparse(node))
            case ast.Tuple(items) | ast.List(items) | ast.Set(items):
                return self._compile_call(lambda *values: values, *items)
            case ast.UnaryOp(op, operand):
                return self._compile_call(self._operators[type(op)], operand)
            case ast.BinOp(left, op, right) if type(op) in self._operators:
                return self._compile_call(self._operators[type(op)], left, right)
            case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
                return self._compile_call(_FUNCTIONS[name], *arguments)
            case ast.BoolOp(op, operands):
                return _combine(
                    all if isinstance(op, ast.And) else any, map(self._compile, operands)
                )
            case ast.Compare(left, ops, rest) if all(type(op) in self._operators for op in ops):
                pairs = zip(ops, [left, *rest], rest, strict=False)
                tests = (self._compile_call(self._operators[type(op)], a, b) for op, a, b in pairs)
                return _combine(all, tests)
            case ast.IfExp(test, body, orelse):
                condition, yes, no = map(self._compile, (test, body, orelse))
                return lambda settings: (yes if condition(settings) else no)(settings)
        raise SyntaxError

    def _compile_call(self, function: Callable[..., Any], *nodes: ast.expr) -> _Term:
        terms = list(map(self._compile, nodes))
        return lambda settings: function(*[term(settings) for term in terms])

    def _compile_name(self, word: str) -> _Term:
        if name := self._knobs.get(word):
            if word in self._choices:
                raise self._refusal(
                    f'{word} is a knob and a choice. Write "{word}" for the choice, or {name}.'
                )
            self.names.add(name)
            return lambda settings: _operand(settings[name])
        if word in self._choices or word in _BOOLEANS:
            return lambda settings: _operand(word)
        known = ", ".join(dict.fromkeys(self._knobs.values()))
        raise self._refusal(f"{word} is neither a knob nor one of its choices. The knobs: {known}.")


def _combine(join: Callable[[Any], bool], parts: Any) -> _Term:
    terms = list(parts)
    return lambda settings: join(term(settings) for term in terms)


def _operand(value: Value | float) -> Value | float:
    """The value as a number if it spells one or a boolean, or else unchanged."""
    if not isinstance(value, str):
        return value
    amount = number(value)
    return _BOOLEANS.get(value, value) if amount is None else amount
