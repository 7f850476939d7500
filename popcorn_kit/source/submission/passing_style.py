"""Counting the parameters of a plain solution's `run`, which show whether it gets the outputs."""

import ast
import re
from collections.abc import Iterable

from popcorn_kit.base.cuda.source_text import host_functions
from popcorn_kit.source.submission.helpers import Module, ModuleGraph
from popcorn_kit.source.submission.imported_names import absolute_name, package_of

ENTRY = "run"
_DEFINITION = rf'\bdef\s*\(\s*"{ENTRY}"\s*,\s*'
_BOUND_NAME = re.compile(rf"{_DEFINITION}(?:[\w:]+\s*\(\s*)?&?\s*(?:\w+::)*(\w+)")
_BOUND_LAMBDA = re.compile(rf"{_DEFINITION}\[[^]]*\]\s*\(([^()]*)\)")
_TEMPLATE_ARGUMENTS = re.compile(r"<[\w:\s,]*>")  # as in std::array<int, 2>, with their own commas
_MAX_ALIASES = 20  # imports can form a cycle


def python_parameters(graph: ModuleGraph) -> int:
    """How many arguments `run` needs. 0 if that cannot be read, as with *args."""
    module, name = graph.main, ENTRY
    for _ in range(_MAX_ALIASES):
        match _meaning(name, module):
            case ast.arguments() as given:
                return len(given.posonlyargs + given.args) - len(given.defaults)
            case (None, str(other)):
                name = other
            case (str(source), str(other)) if source in graph.helpers:
                module, name = graph.helpers[source], other
            case _:
                break
    return 0


def _meaning(name: str, module: Module) -> ast.arguments | tuple[str | None, str] | None:
    """A function's parameters, or else the module, if another, and the name that it stands for."""
    for node in reversed(module.code.tree.body):
        match node:
            case ast.FunctionDef(defined, given) if defined == name:
                return given
            case ast.Assign(
                [ast.Name(defined)],
                ast.Name(other) | ast.Call(ast.Attribute(_, "compile"), [ast.Name(other)]),
            ) if defined == name != other:
                return None, other
            case ast.ImportFrom(source, aliases, level):
                package = package_of(module.name, module.is_package)
                for alias in (each for each in aliases if (each.asname or each.name) == name):
                    return absolute_name("." * level + (source or ""), package), alias.name
    return None


def cpp_parameters(binding: str, units: Iterable[str]) -> int | None:
    """How many the function has that is bound as `run`. None if that cannot be read."""
    binding = _TEMPLATE_ARGUMENTS.sub("", binding)
    if bound := _BOUND_LAMBDA.search(binding):
        return len(bound[1].split(","))
    if bound := _BOUND_NAME.search(binding):
        # A header's class may have a method of that name, so the definition just before counts.
        for code in (binding, *(_TEMPLATE_ARGUMENTS.sub("", each) for each in units)):
            if parameters := dict(host_functions(code)).get(bound[1]):
                return len([each for each in parameters if each])
    return None
