"""Imports that would fail in the server's image."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from popcorn_kit.base.cuda.gpus import SM
from popcorn_kit.model.findings import Finding
from popcorn_kit.source import server
from popcorn_kit.source.submission import Submission
from popcorn_kit.source.submission.imported_names import (
    is_under,
    module_argument,
    package_of,
    packed_module,
    packed_names,
)
from popcorn_kit.source.submission.liveness import live_nodes
from popcorn_kit.source.submission.syntax import nodes_of


def server_may_have(package: str, submission: Submission) -> bool:
    """Whether importing `package` may succeed on the server."""
    if any(Path(name).stem == package for name in submission.staged):
        return False  # its own module, in a folder where Python does not look
    return _is_on_server(package, submission) or bool(_why_uncertain(package, submission))


def _is_on_server(package: str, submission: Submission) -> bool:
    problem = submission.problem
    is_staged = f"{package}.py" in problem.files and not problem.is_stand_in
    if package in server.MODULES or is_staged:
        return True
    if _is_local(package, submission):
        return False
    if submission.is_for_other_site or (
        package in server.AMD_PACKAGES and _has_other_image(submission)
    ):
        return True
    importing = re.compile(rf"^\s*(?:from|import) +{re.escape(package)}\b".encode(), re.MULTILINE)
    # The server must have any package that the problem's own files import.
    problem_files = problem.files.values() if problem.evaluator else ()
    return any(importing.search(path.read_bytes()) for path in problem_files)


def _why_uncertain(package: str, submission: Submission) -> str | None:
    """Why the server may have a package that is not known to be there."""
    if _is_local(package, submission):
        return None
    if _has_other_image(submission):
        return "The packages of this board's runner are not published"
    owner = server.may_come_with(package)
    return owner and f"The server's release of `{owner}` may not bring the same packages as yours"


def _is_local(package: str, submission: Submission) -> bool:
    return not package or (submission.path.parent / f"{package}.py").is_file()


def _has_other_image(submission: Submission) -> bool:
    problem = submission.problem
    return bool(problem.evaluator) and SM.keys().isdisjoint(submission.named_gpus or problem.gpus)


def missing_on_server(submission: Submission) -> Iterator[Finding]:
    live = live_nodes(submission.tree, ("ImportError", "ModuleNotFoundError"))
    nodes = [
        n for n in live if isinstance(n, (ast.Import, ast.ImportFrom, ast.Attribute, ast.Call))
    ]
    packed, in_packages = packed_names(submission.tree), _lines_in_packages(submission.tree)
    aliases = {
        alias.asname or alias.name: alias.name
        for node in nodes
        if isinstance(node, ast.Import)
        for alias in node.names
    }
    kit_only = {module: _kit_only_names(submission, module) for module in ("task", "reference")}
    for node in nodes:
        match node:
            case ast.Import(names):
                wanted = [(alias.name, "") for alias in names]
            case ast.ImportFrom(module, names, level):
                wanted = [("." * level + (module or ""), alias.name) for alias in names]
            case ast.Attribute(ast.Name(owner), name) if aliases.get(owner) in kit_only:
                wanted = [(aliases[owner], name)]
            case ast.Call() if isinstance(given := module_argument(node), ast.Constant):
                is_question = ast.unparse(node.func).endswith("find_spec")
                wanted = [] if is_question else [(str(given.value), "")]
            case _:
                continue
        own = {*packed, ""} if node.lineno in in_packages else packed  # "" starts a relative name
        wanted = [(module, name) for module, name in wanted if not is_under(module, own)]
        found = (_finding(submission, module, name, kit_only) for module, name in wanted)
        for finding in {each.message: each for each in found if each}.values():
            yield submission.at(node.lineno, finding)


def _lines_in_packages(tree: ast.Module) -> set[int]:
    return {
        line
        for node in nodes_of(tree, ast.FunctionDef)
        if (packed := packed_module(node)) and package_of(*packed)
        for line in range(node.lineno, node.end_lineno + 1)
    }


def _finding(
    submission: Submission, module: str, name: str, kit_only: dict[str, set[str]]
) -> Finding | None:
    package = module.partition(".")[0]
    if name in kit_only.get(module, ()):
        message = f"The server's `{module}` has no `{name}`. Define it in the submission."
    elif _is_on_server(package, submission):
        return None
    elif doubt := _why_uncertain(package, submission):
        message = f"{doubt}, so `{package}` may be missing there. A test submission will tell."
        return Finding("server-import", message, "warn")
    elif not package:
        message = f"This file is in no package, so Python cannot import `{module}`. Drop the dot."
    elif _is_local(package, submission):
        message = f"The server gets only this file, not `{module}`. Use an import statement."
    else:
        message = f"The server has no package `{package}`. Do without it, or catch the ImportError."
    return Finding("server-import", message)


def _kit_only_names(submission: Submission, module: str) -> set[str]:
    """The names in a problem's module that the server's copy lacks: those not in `__all__`."""
    if not submission.problem.is_stand_in:
        return set()
    try:
        body = ast.parse(submission.problem.files[f"{module}.py"].read_bytes()).body
    except SyntaxError:
        return set()  # the worker reports it, with the line
    names, public = set(), None
    for node in body:
        match node:
            case ast.Assign([ast.Name("__all__")], value):
                public = {each.value for each in ast.walk(value) if isinstance(each, ast.Constant)}
            case ast.Assign(targets):
                names |= {target.id for target in targets if isinstance(target, ast.Name)}
            case ast.FunctionDef(name):
                names.add(name)
            case ast.ImportFrom("task" | "inputs", aliases):
                names |= {alias.name for alias in aliases}
    return set() if public is None else names - public
