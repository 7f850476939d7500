"""Merging variants of a submission into one file that chooses among them by its input.

Each variant keeps all its code, under names of its own. Settings of the process are shared.
"""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from popcorn_kit.source.submission.imported_names import packed_names
from popcorn_kit.source.submission.literals import literal
from popcorn_kit.source.submission.packed_modules import (
    as_function,
    with_loader,
    with_renamed_imports,
    without_futures,
)
from popcorn_kit.source.submission.rewriting import Code
from popcorn_kit.source.submission.scopes import (
    Function,
    declared_global,
    defined,
    imported,
    local_names,
)

Features = Mapping[str, str]  # literals, by the expression that reads each from `data`
# These features refer to names in strings or in C++, which merging cannot rename.
UNMERGEABLE = re.compile(r"\b(?:TORCH_LIBRARY|torch\.library|custom_op|triton_op|globals\(\))")
_KNOB_DIRECTIVE = re.compile(r"(?i)[ \t]*//+\s*%+(?:RANGE|CHOICE|REQUIRE)%.*")


@dataclass(frozen=True)
class Choice:
    """A variant, and the inputs that it is for."""

    label: str
    text: str
    inputs: Sequence[Features]


def merged(base: str, choices: Sequence[Choice], expressions: Sequence[str]) -> str:
    """One file that tells inputs apart by `expressions`, and gives any other input to `base`."""
    parts, imports = [], set()
    for number, choice in enumerate([Choice("the file as it was", base, ()), *choices]):
        lines = [f"# Variant {number}: {choice.label}"]
        tree = ast.parse(choice.text)
        if packed_names(tree):
            parts.append(f"{lines[0]}\n{_as_module(tree, f'_v{number}')}")
            continue
        for statement in _renamed(tree, f"_v{number}").body:
            code = ast.unparse(statement)
            if code not in imports:
                is_definition = isinstance(statement, ast.FunctionDef | ast.ClassDef)
                lines.append(f"\n{code}\n" if is_definition else code)
            if isinstance(statement, ast.Import | ast.ImportFrom):
                imports.add(code)
        parts.append("\n".join(lines).rstrip())
    parts.append(variant_table(choices, expressions, "custom_kernel"))
    parts.append(
        "def custom_kernel(data):\n"
        f"    return _VARIANTS.get({as_tuple(expressions)}, custom_kernel_v0)(data)\n"
    )
    return "\n\n\n".join(parts)


def variant_table(choices: Sequence[Choice], expressions: Sequence[str], function: str) -> str:
    """The code of `_VARIANTS`, which has each choice's function by the features of its inputs."""
    rows = "".join(
        f"    {as_tuple([features[each] for each in expressions])}: {function}_v{number},\n"
        for number, choice in enumerate(choices, 1)
        for features in choice.inputs
    )
    return f"_VARIANTS = {{\n{rows}}}"


def _as_module(tree: ast.Module, suffix: str) -> str:
    """Pack a variant that has helpers as a module itself, with its own copies of them."""
    new_names = {name: name + suffix for name in (*packed_names(tree), "submission")}
    code = Code.of_file(ast.unparse(_Renamer(set(), suffix).visit(tree)), Path("submission.py"))
    name = new_names["submission"]
    function = as_function(name, with_renamed_imports(without_futures(code), new_names))
    return (
        f"{with_loader([function]).text}\nfrom {name} import custom_kernel as custom_kernel{suffix}"
    )


def as_tuple(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def _renamed(tree: ast.Module, suffix: str) -> ast.Module:
    """Add the suffix to the module's own global names, and to the names of its extensions."""
    own = {name for name in defined(tree) | declared_global(tree) if not name.startswith("__")}
    _Renamer(own - imported(tree), suffix).visit(tree)
    return tree


class _Renamer(ast.NodeTransformer):
    """Renames the globals that one scope can see."""

    def __init__(self, names: set[str], suffix: str, around_class: set[str] | None = None) -> None:
        self._names, self._suffix = names, suffix
        # In a class's body: the globals that its methods see, which its attributes do not hide.
        self._around_class = around_class

    def _read(self, name: str) -> str:
        return name + self._suffix if name in self._names else name

    def _bound(self, name: str) -> str:
        return self._read(name) if self._around_class is None else name

    def generic_visit(self, node: ast.AST) -> ast.AST:
        match node:
            case ast.Name(name, context):
                node.id = self._bound(name) if isinstance(context, ast.Store) else self._read(name)
            case ast.Global(names):
                node.names = list(map(self._read, names))
            case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)):
                node.name = self._bound(name)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                node.name = self._bound(name)
            case ast.Call(ast.Name("load_inline") | ast.Attribute(attr="load_inline")):
                self._rename_extension(node)
        if not isinstance(node, Function | ast.ClassDef):
            return super().generic_visit(node)
        visited_body = self._visit_body(node)
        # Decorators, defaults and annotations belong to the scope around the definition.
        del node.body
        super().generic_visit(node)
        vars(node)["body"] = visited_body
        return node

    def _visit_body(self, node: Function | ast.ClassDef) -> object:
        outer = self._names if self._around_class is None else self._around_class
        if not isinstance(node, ast.ClassDef):
            visit = _Renamer(outer - local_names(node), self._suffix).visit
            return visit(node.body) if isinstance(node, ast.Lambda) else list(map(visit, node.body))
        # An attribute hides a global only from the next statement on.
        return [
            _Renamer(outer - defined(ast.Module(node.body[:index], [])), self._suffix, outer).visit(
                each
            )
            for index, each in enumerate(node.body)
        ]

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if not isinstance(node.value, str):
            return node
        node.value = _KNOB_DIRECTIVE.sub("", node.value)
        # ast.unparse would put a whole CUDA file on one line, but it prints a name as it is.
        return ast.Name(literal(node.value)) if node.value.count("\n") > 1 else node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        for part in node.values:  # in place, since an f-string can only hold these parts
            self.visit(part)
        return node

    def _rename_extension(self, call: ast.Call) -> None:
        """Add the suffix to an extension's name, so that variants do not share a build folder."""

        def with_suffix(name: ast.expr) -> ast.expr:
            return ast.BinOp(name, ast.Add(), ast.Constant(self._suffix))

        call.args[:1] = map(with_suffix, call.args[:1])
        for keyword in call.keywords:
            if keyword.arg == "name":
                keyword.value = with_suffix(keyword.value)
