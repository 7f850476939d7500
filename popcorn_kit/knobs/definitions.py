"""Finding where a source gives a name its value."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from popcorn_kit.cuda_text import without_comments
from popcorn_kit.knobs.passages import Passage, SourceFile

BASE = "TUNE_BASE"
_BRANCH = re.compile(r"(?m)^[ \t]*#[ \t]*(if|el|endif)(\w*)(.*)")
_ON_BASE = re.compile(rf"\s*(!?)\s*(?:defined\b)?[\s(]*{BASE}\b[\s)]*(?:==\s*1\s*)?")
_CLOSERS = {"(": ")", "{": "}", "[": "]"}


@dataclass(frozen=True)
class Definition:
    value: Passage
    # A derived one hands the value on, as `#define N {N}` in an f-string does.
    kind: Literal["default", "derived", "base-only"]

    @property
    def quote(self) -> str:
        return self.value.text[0] if self.value.text.startswith(("'", '"')) else ""


def definitions(file: SourceFile, name: str) -> Iterator[Definition]:
    for value in _assigned(file, name):
        yield Definition(value, "derived" if mentions(value.text, name) else "default")
    for passage in file.code:
        if name not in passage.text:
            continue
        code = without_comments(passage.text)
        for start, end in _values_in(code, name):
            text = code[start:end]
            is_field = file.tree and re.match(r"$|\{|%[(sd]|\$|@", text)
            if is_field or not text or mentions(text, name):
                yield Definition(passage.part(start, end), "derived")
            else:
                is_hidden = _is_base_only(code[:start])
                yield Definition(passage.part(start, end), "base-only" if is_hidden else "default")


def mentions(code: str, name: str) -> bool:
    return bool(re.search(rf"\b{name}\b", code))


def _assigned(file: SourceFile, name: str) -> Iterator[Passage]:
    for node in ast.walk(file.tree) if file.tree else ():
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs = list(zip(targets, values, strict=False))
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                pairs = [(target, value)]
            case _:
                continue
        for target, value in pairs:
            if isinstance(target, ast.Name) and target.id == name:
                match value:
                    case ast.Call(ast.Attribute(_, "constexpr") | ast.Name("constexpr"), [inner]):
                        value = inner
                yield file.passage_of(value)


def _values_in(code: str, name: str) -> Iterator[tuple[int, int]]:
    for macro in re.finditer(rf"(?m)^[ \t]*#[ \t]*define[ \t]+{name}\b[ \t]*((?:.*\\\n)*.*)", code):
        yield macro.start(1), macro.start(1) + len(macro[1].rstrip())
    for flag in re.finditer(rf"(?<!\S)-D ?{name}=(\S*)", code):
        yield flag.span(1)
    for use in re.finditer(rf"(?<![\w.>:]){name}\s*(?:=(?!=)|\{{)\s*", code):
        statement = code[code.rfind(";", 0, use.start()) + 1 : use.start()]
        # From the keyword on, only a type and earlier declarators: no parameter list, no body.
        *ahead, declared = re.split(r"\b(?:constexpr|const)\b", statement)
        rest = re.sub(r"\([^()]*\)(?=[^,{]*,)|\{[^{}]*\}(?=\s*,)", "", declared)
        if (
            ahead
            and not ahead[-1].rstrip().endswith(("(", ",", "<"))
            and not re.search(r"[(){}#]", rest)
        ):
            yield use.end(), _end_of_value(code, use.end())


def _end_of_value(code: str, start: int) -> int:
    awaited: list[str] = []
    for mark in re.compile(r"[,;(){}\[\]]").finditer(code, start):
        if mark[0] in _CLOSERS:
            awaited.append(_CLOSERS[mark[0]])
        elif not awaited:
            return start + len(code[start : mark.start()].rstrip())
        elif mark[0] == awaited[-1]:
            awaited.pop()
    return start


def _is_base_only(before: str) -> bool:
    """Whether the text that follows lies in a branch that only TUNE_BASE selects."""
    branches: list[bool | None] = []  # True if it needs TUNE_BASE, False if it needs its absence
    for keyword, ending, condition in _BRANCH.findall(before):
        if keyword == "if":
            on_base = _ON_BASE.fullmatch(condition)
            branches.append(on_base and not (on_base[1] or ending == "ndef"))
        elif keyword == "el" and branches:
            branches[-1] = None if branches[-1] is None else not branches[-1]
        elif branches:
            branches.pop()
    return True in branches
