"""Parsing a PTX module. The compiler has accepted it, so this does not look for mistakes."""

import math
import re
from collections.abc import Iterator

from popcorn_kit.emulator.ptx.locations import Locations
from popcorn_kit.emulator.ptx.operands import NAME, parse_operands
from popcorn_kit.emulator.ptx.syntax import (
    Function,
    Group,
    Label,
    Module,
    Name,
    Operand,
    Origin,
    Scope,
    Statement,
    UnsupportedError,
    Variable,
)

_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_INLINE_ASM = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_ITEM = re.compile(
    r"""(?x) \s* (?: \.target\s+(?P<target>\w+)[^\n]*
    | \.file\s+(?P<number>\d+)\s+"(?P<path>[^"\n]*)"[^\n]*
    | \.(?:version|address_size)\s+[\d.]+ | \.section[^{]*\{[^}]*\} | \.(?:pragma|alias)[^;]*;
    | (?:\.(?:visible|weak|extern)\s+)* \.(?P<kind>entry|func)\b (?P<head>[^{;]*) (?P<end>[{;])
    | (?P<variable>\.[^;]*); | $ )"""
)
_HEAD = re.compile(rf"\s*(?:\(([^)]*)\))?\s*({NAME})\s*(?:\(([^)]*)\))?(.*)", re.DOTALL)
_BODY_ITEM = re.compile(
    rf"""(?x) \s* (?: (?P<brace>[{{}}]) | \.loc\s(?P<loc>[^\n]*) | \.pragma[^;]*; | ; | $
    | (?P<label>{NAME})\s*:(?!:) (?:\s*\.(?P<list>branchtargets|call\w+)(?P<targets>[^;]*);)?
    | (?P<variable>\.[^;]*);
    | (?:@\s*(?P<guard>!?\s*{NAME})\s+)? (?P<opcode>[a-z][\w.:]*) (?P<operands>[^;]*); )"""
)
_DECLARATION = re.compile(
    r"((?:\s*\.\w+(?:\([^)]*\))?(?:\s+\d+\b)?)+)\s*([^=]*)(?:=(.*))?", re.DOTALL
)
_DECLARED = re.compile(rf"\s*({NAME})\s*(?:<\s*(\d+)\s*>)?((?:\s*\[\s*\d*\s*\])*)\s*")
_SPACES = ("reg", "param", "local", "shared", "const", "global")
_TYPE = re.compile(r"pred|[bsuf]\d+|b?f16(?:x2)?")


def parse_module(text: str) -> Module:
    """Read the declarations. A function's body stays text, since few of them are launched."""
    # LLVM numbers the lines of inline assembly as if they followed each other in the source.
    text = _INLINE_ASM.sub(lambda match: re.sub(r"\.loc\s.*", "", match[0]), text)
    text = _COMMENT.sub(lambda match: match[1] or " ", text)
    target, files, functions, at = "", {}, {}, 0
    variables: dict[str, Variable] = {}
    while at < len(text):
        item = _matched(_ITEM, text, at)
        at = item.end()
        if item["target"]:
            target = item["target"]
        elif item["number"]:
            files[int(item["number"])] = item["path"]
        elif item["variable"]:
            variables |= {each.name: each for each in _variables(item["variable"])}
        elif item["kind"]:
            start, at = at, _end_of_body(text, at) if item["end"] == "{" else at
            function = _function(item, text[start : at - 1] if at > start else None)
            if function.body is not None or function.name not in functions:
                functions[function.name] = function
    return Module(target, files, variables, functions)


def parse_body(body: str, files: dict[int, str]) -> Scope:
    scopes, locations, at = [Scope()], Locations(files), 0
    while at < len(body):
        item, scope = _matched(_BODY_ITEM, body, at), scopes[-1]
        at = item.end()
        if item["opcode"]:
            scope.items.append(_statement(item, locations.next_origin()))
        elif item["loc"]:
            locations.advance(item["loc"])
        elif item["label"]:
            targets = re.findall(NAME, item["targets"]) if item["list"] == "branchtargets" else ()
            scope.items.append(Label(item["label"], tuple(targets)))
        elif item["variable"]:
            scope.variables += _variables(item["variable"])
        elif item["brace"] == "{":
            scopes.append(Scope())
            scope.items.append(scopes[-1])
        elif item["brace"] and len(scopes) > 1:
            scopes.pop()
    return scopes[0]


def _matched(pattern: re.Pattern[str], text: str, at: int = 0) -> re.Match[str]:
    if match := pattern.match(text, at):
        return match
    raise UnsupportedError(f"the PTX `{' '.join(text[at : at + 80].split())}`")


def _end_of_body(text: str, at: int) -> int:
    depth = 1
    for brace in re.compile(r"[{}]").finditer(text, at):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.end()
    raise UnsupportedError("a PTX function without an end")


def _function(item: re.Match[str], body: str | None) -> Function:
    results, name, parameters, rest = _matched(_HEAD, item["head"]).groups()
    directives = {
        key: tuple(map(int, re.findall(r"\d+", values)))
        for key, values in re.findall(r"\.(\w+)([\d\s,]*)", rest)
    }

    def listed(text: str | None) -> tuple[Variable, ...]:
        parts = filter(str.strip, (text or "").split(","))
        return tuple(variable for part in parts for variable in _variables(part))

    is_kernel = item["kind"] == "entry"
    return Function(name, is_kernel, listed(results), listed(parameters), directives, body)


def _statement(item: re.Match[str], origin: Origin) -> Statement:
    guard = parse_operands(item["guard"])[0] if item["guard"] else None
    try:
        return Statement(item["opcode"], parse_operands(item["operands"]), guard, origin)
    except UnsupportedError as error:  # it matters only if a thread gets here
        return unsupported(str(error), origin)


def unsupported(what: str, origin: Origin) -> Statement:
    """A statement that ends the launch by naming what the emulator lacks."""
    return Statement("unsupported", (Name(what),), None, origin)


def _variables(text: str) -> Iterator[Variable]:
    qualifiers, names, initializer = _matched(_DECLARATION, text).groups()
    # What follows .ptr describes the memory that a parameter points to.
    words = re.findall(r"\w+", qualifiers.partition(".ptr")[0])
    space = next((word for word in words if word in _SPACES), None)
    kind = next(filter(_TYPE.fullmatch, words), None)
    if not (space and kind) or (space == "reg" and {"v2", "v4"} & set(words)):
        raise UnsupportedError(f"the declaration `{' '.join(text.split())[:80]}`")
    alignment = re.search(r"\.align\s+(\d+)", qualifiers.partition(".ptr")[0])
    width = next((int(word[1]) for word in words if word in ("v2", "v4")), 1)
    initial = tuple(_flattened(parse_operands(initializer or "")))
    for declared in names.split(","):
        name, numbered, shape = _matched(_DECLARED, declared).groups()
        lengths = [
            int(each.strip() or len(initial)) for each in re.findall(r"\[(.*?)\]", shape, re.S)
        ]
        yield Variable(
            space,
            name,
            kind,
            int(numbered) if numbered else width * math.prod(lengths),
            int(alignment[1]) if alignment else 0,
            is_numbered=bool(numbered),
            is_extern="extern" in words,
            initial=initial,
        )


def _flattened(operands: tuple[Operand, ...]) -> Iterator[Operand]:
    for operand in operands:
        yield from _flattened(operand.items) if isinstance(operand, Group) else (operand,)
