"""Finding the places where a source file defines a knob's value."""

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
_BASE_CONDITION = re.compile(rf"\s*(!?)\s*(?:defined\b)?[\s(]*{BASE}\b[\s)]*(?:==\s*1\s*)?")
_FORMAT_FIELD = re.compile(r"$|\{|%[(sd]|\$|@")
_CLOSERS = {"(": ")", "{": "}", "[": "]"}
# A comma ends a value only before another declarator. Other commas separate template arguments.
_DELIMITER = re.compile(r"[;(){}\[\]]|,(?=\s*\w+\s*(?:=(?!=)|\{))")


@dataclass(frozen=True)
class Definition:
    """One place where a knob's name is given a value."""

    value: Passage
    # default: a value that a variant can replace. base-only: one that applies only with TUNE_BASE.
    # field: filled in by Python, as in f"-DN={N}". computed: an expression, which is left alone.
    kind: Literal["default", "base-only", "field", "computed"]
    in_python: bool = False

    def spelled(self, value: object) -> str:
        """`value` as source text, with this definition's quotes and its language's booleans."""
        quote = self.value.text[0] if self.value.text.startswith(("'", '"')) else ""
        if not quote and str(value).lower() in ("true", "false"):
            return str(value).capitalize() if self.in_python else str(value).lower()
        return f"{quote}{value}{quote}"


def definitions(file: SourceFile, knob: Knob) -> Iterator[Definition]:
    """Every definition of the knob in the file: Python assignments, then C++ and -D flags."""

    def is_fixed(text: str, is_constant: bool) -> bool:
        """Whether the value can be the knob's default.

        A variable may share the name by chance, so it counts only with a literal or a choice.
        """
        has_names = re.search(r"""(?<![\w"'.])(?!True|False|true|false)[A-Za-z_]""", text)
        is_plain = not has_names or text in knob.choices
        return bool(text) and not mentions(text, knob.name) and (is_constant or is_plain)

    for value, is_global in _python_assignments(file, knob.name):
        yield Definition(value, "default" if is_fixed(value.text, is_global) else "computed", True)
    for passage in file.code:
        code = without_comments(passage.text) if knob.name in passage.text else ""
        for start, end, is_constant in _cpp_values(passage, code, knob.name):
            value = passage.part(start, end)
            if file.tree and _FORMAT_FIELD.match(value.text):
                yield Definition(value, "field")
            elif not is_fixed(value.text, is_constant):
                yield Definition(value, "computed")
            else:
                yield Definition(value, "base-only" if _is_base_only(code[:start]) else "default")


def mentions(code: str, name: str) -> bool:
    return bool(re.search(rf"\b{name}\b", code))


def _python_assignments(file: SourceFile, name: str) -> Iterator[tuple[Passage, bool]]:
    """Each value that Python code assigns to `name`, and whether it does so at module level."""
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


def _cpp_values(passage: Passage, code: str, name: str) -> Iterator[tuple[int, int, bool]]:
    """The values that a #define, a -D flag or a const declaration gives `name`.

    Yields the start and end of each, and whether it is certain to be a compile-time constant.
    """
    for macro in re.finditer(
        rf"(?m)^[ \t]*#[ \t]*define[ \t]+{name}\b([ \t]*)((?:.*\\\n)*.*)", code
    ):
        yield macro.start(2), macro.start(2) + len(macro[2].rstrip()), bool(macro[1])
    # A flag may be split over two strings, as in ["-D", "N=1"].
    follows_flag = re.search(r"""-D["'],\s*f?["']$""", passage.before(40))
    or_at_start = "|^" if follows_flag else ""
    for flag in re.finditer(rf"(?:(?<!\S)-D ?{or_at_start}){name}=(\S*)", code):
        yield *flag.span(1), True
    for use in re.finditer(rf"(?<![\w.>:]){name}\s*(?:=(?!=)|\{{)\s*", code):
        statement = code[code.rfind(";", 0, use.start()) + 1 : use.start()]
        # In a declaration, only a type and earlier declarators lie between const and the name.
        # A parameter list or a body there means that the keyword belongs to something else.
        *ahead, declared = re.split(r"\b(constexpr|const)\b", statement)
        rest = re.sub(r"\([^()]*\)(?=[^,{]*,)|\{[^{}]*\}(?=\s*,)", "", declared)
        is_parameter = ahead and ahead[-2].rstrip().endswith(("(", ",", "<"))
        if ahead and not is_parameter and not re.search(r"[(){}#]", rest):
            yield use.end(), _end_of_value(code, use.end()), "constexpr" in ahead[-3:]


def _end_of_value(code: str, start: int) -> int:
    closers: list[str] = []
    for delimiter in _DELIMITER.finditer(code, start):
        if delimiter[0] in _CLOSERS:
            closers.append(_CLOSERS[delimiter[0]])
        elif not closers:
            return start + len(code[start : delimiter.start()].rstrip())
        elif delimiter[0] == closers[-1]:
            closers.pop()
    return start


def _is_base_only(before: str) -> bool:
    """Whether the text that follows lies in a branch that only TUNE_BASE selects."""
    # For each open #if: whether its current branch needs TUNE_BASE, and whether all later ones do.
    conditionals: list[tuple[bool, bool]] = []
    for keyword, ending, condition in _BRANCH.findall(before):
        needs_base = keyword != "if" and bool(conditionals) and conditionals.pop()[1]
        if keyword != "endif":
            on_base = _BASE_CONDITION.fullmatch(condition)
            is_negated = bool(on_base and (on_base[1] or ending.endswith("ndef")))
            selects_base = bool(on_base) and not is_negated
            conditionals.append((needs_base or selects_base, needs_base or is_negated))
    return any(needs_base for needs_base, _ in conditionals)
