"""The modules that a piece of code imports, and those that a packed file contains."""

import ast
from collections.abc import Container

from popcorn_kit.source.submission.syntax import all_nodes

LOADER = "_PackedModule"  # the class in a packed file that makes a module of a function's body
_TAKE_A_MODULE_NAME = ("import_module", "__import__", "find_spec", "import_all")


def packed_module(node: ast.AST) -> tuple[str, bool] | None:
    """For a function that holds a packed module: its name, and whether it is a package."""
    if isinstance(node, ast.FunctionDef):
        match node.decorator_list:
            case [ast.Call(ast.Name(loader), [ast.Constant(str(name))], flags)] if loader == LOADER:
                return name, bool(flags)
    return None


def packed_names(tree: ast.Module) -> set[str]:
    """The top-level modules and packages that a packed file contains."""
    found = filter(None, map(packed_module, all_nodes(tree)))
    return {name.partition(".")[0] for name, _ in found}


def package_of(name: str, is_package: bool) -> str:
    """The package to which a module's relative imports refer, or "" if there is none."""
    return name if is_package else name.rpartition(".")[0]


def module_argument(node: ast.AST) -> ast.expr | None:
    """The expression that names the module, in a call such as `importlib.import_module(name)`."""
    if isinstance(node, ast.Call):
        called = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        named = (each.value for each in node.keywords if each.arg == "name")
        if called in _TAKE_A_MODULE_NAME:
            return next(iter(node.args), None) or next(named, None)
    return None


def imported_names(node: ast.AST, package: str) -> list[str]:
    """The full names of the modules that a node may import, each after its packages."""
    if isinstance(node, ast.Import):
        wanted = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        base = "." * node.level + (f"{node.module}." if node.module else "")
        wanted = [base + alias.name for alias in node.names]
    elif isinstance(argument := module_argument(node), ast.Constant):
        wanted = [str(argument.value)]
    else:
        return []
    paths = (absolute_name(name, package).split(".") for name in wanted)
    return [".".join(parts[: n + 1]) for parts in paths if all(parts) for n in range(len(parts))]


def absolute_name(name: str, package: str) -> str:
    """A name without its leading dots, or "" if they lead out of every package."""
    rest = name.lstrip(".")
    if rest == name:
        return name
    parts = package.split(".")
    kept = parts[: max(len(parts) + 1 - (len(name) - len(rest)), 0)]
    return ".".join([*kept, *filter(None, [rest])]) if any(kept) else ""


def is_under(name: str, top_names: Container[str]) -> bool:
    return name.partition(".")[0] in top_names
