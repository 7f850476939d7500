"""Finding where a source gives a name its value."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from popcorn_kit.base.cuda.source_text import without_comments
from popcorn_kit.model.tuning import Knob
from popcorn_kit.source.knobs.directives import BASE
from popcorn_kit.source.knobs.passages import Passage, SourceFile

_BRANCH = re.compile(r"(?m)^[ \t]*#[ \t]*(if|el|endif)(\w*)(.*)")
_ON_BASE = re.compile(rf"\s*(!?)\s*(?:defined\b)?[\s(]*{BASE}\b[\s)]*(?:==\s*1\s*)?")
_FIELD = re.compile(r"$|\{|%[(sd]|\$|@")
_CLOSERS = {"(": ")", "{": "}", "[": "]"}
# A comma ends a value only before another declarator. Others part a template's arguments.
_MARK = re.compile(r"[;(){}\[\]]|,(?=\s*\w+\s*(?:=(?!=)|\{))")


@dataclass(frozen=True)
class Definition:
    value: Passage
    # A field is filled in by Python, as in f"-DN={N}". A computed value is no knob's default.
    kind: Literal["default", "base-only", "field", "computed"]
    in_python: bool = False

    def spelled(self, value: object) -> str:
        """The text that gives it that value."""
        quote = self.value.text[0] if self.value.text.startswith(("'", '"')) else ""
        if not quote and str(value).lower() in ("true", "false"):
            return str(value).capitalize() if self.in_python else str(value).lower()
        return f"{quote}{value}{quote}"


def definitions(file: SourceFile, knob: Knob) -> Iterator[Definition]:
    def is_fixed(text: str, is_constant: bool) -> bool:
        """A variable may share the knob's name by chance. It counts if its value is a plain one."""
        has_names = re.search(r"""(?<![\w"'.])(?!True|False|true|false)[A-Za-z_]""", text)
        is_plain = not has_names or text in knob.choices
        return bool(text) and not mentions(text, knob.name) and (is_constant or is_plain)

    for value, is_global in _assigned(file, knob.name):
        yield Definition(value, "default" if is_fixed(value.text, is_global) else "computed", True)
    for passage in file.code:
        code = without_comments(passage.text) if knob.name in passage.text else ""
        for start, end, is_constant in _values_in(passage, code, knob.name):
            value = passage.part(start, end)
            if file.tree and _FIELD.match(value.text):
                yield Definition(value, "field")
            elif not is_fixed(value.text, is_constant):
                yield Definition(value, "computed")
            else:
                yield Definition(value, "base-only" if _is_base_only(code[:start]) else "default")


def mentions(code: str, name: str) -> bool:
    return bool(re.search(rf"\b{name}\b", code))


def _assigned(file: SourceFile, name: str) -> Iterator[tuple[Passage, bool]]:
    """Each value, and whether it is assigned at the top of the module."""
    if file.tree is None:
        return
    for node in ast.walk(file.tree):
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
                yield file.passage_of(value), node in file.tree.body


def _values_in(passage: Passage, code: str, name: str) -> Iterator[tuple[int, int, bool]]:
    """Where each starts and ends, and whether it is sure to be a constant."""
    for macro in re.finditer(
        rf"(?m)^[ \t]*#[ \t]*define[ \t]+{name}\b([ \t]*)((?:.*\\\n)*.*)", code
    ):
        yield macro.start(2), macro.start(2) + len(macro[2].rstrip()), bool(macro[1])
    follows_flag = re.search(r"""-D["'],\s*f?["']$""", passage.before(40))
    for flag in re.finditer(rf"(?:(?<!\S)-D ?{'|^' * bool(follows_flag)}){name}=(\S*)", code):
        yield *flag.span(1), True
    for use in re.finditer(rf"(?<![\w.>:]){name}\s*(?:=(?!=)|\{{)\s*", code):
        statement = code[code.rfind(";", 0, use.start()) + 1 : use.start()]
        # From the keyword on, only a type and earlier declarators: no parameter list, no body.
        *ahead, declared = re.split(r"\b(constexpr|const)\b", statement)
        rest = re.sub(r"\([^()]*\)(?=[^,{]*,)|\{[^{}]*\}(?=\s*,)", "", declared)
        is_parameter = ahead and ahead[-2].rstrip().endswith(("(", ",", "<"))
        if ahead and not is_parameter and not re.search(r"[(){}#]", rest):
            yield use.end(), _end_of_value(code, use.end()), "constexpr" in ahead[-3:]


def _end_of_value(code: str, start: int) -> int:
    awaited: list[str] = []
    for mark in _MARK.finditer(code, start):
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
