"""Writing helper modules into one file, so that Python's own import system runs them.

A module's code becomes the body of a function that declares all its names global. An importer runs
that body with a new module's globals. So each module has its own names, and runs once, when it is
first imported. The code is not turned into a string, since Triton and the server's rules must be
able to read it.
"""

import ast
import re
import symtable
import warnings
from collections.abc import Iterator, Mapping, Sequence

from popcorn_kit.source.submission.headers import lines_inside_strings
from popcorn_kit.source.submission.imported_names import (
    LOADER,
    is_under,
    module_argument,
    packed_module,
)
from popcorn_kit.source.submission.rewriting import Code, Replacement
from popcorn_kit.source.submission.scopes import Function, own_nodes
from popcorn_kit.source.submission.syntax import all_nodes, nodes_of

_INDENT = "    "
# Decorators that read a function's source, and remove its indentation to parse it.
_READS_SOURCE = re.compile(r"jit|kernel|script")
_OWN_NAME = re.compile(r"[\w.]*Path\(__file__\)[\w.()]*\.(?:stem|name)|[\w.]*basename\(__file__\)")
_LOADER_CLASS = f'''class {LOADER}:
    """Lets `import NAME` run a function's body as a module, since the server takes one file."""

    def __init__(self, name, is_package=False):
        self.name, self.is_package = name, is_package

    def __call__(self, body):
        import sys

        self.body = body
        sys.meta_path.insert(0, self)

    def find_spec(self, name, path=None, target=None):
        if name == self.name:
            from importlib.machinery import ModuleSpec

            return ModuleSpec(name, self, is_package=self.is_package)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        import builtins, types

        code, self.names = self.body.__code__, module.__dict__
        self.names.update(__file__=code.co_filename, __doc__=self.body.__doc__)
        self.names.update(__builtins__=builtins.__dict__)
        types.FunctionType(code, self.names)()
'''
_IMPORT_ALL = '''
    def import_all(self, name):
        """Does `from NAME import *`, which Python forbids in a function."""
        from importlib.util import resolve_name

        module = __import__(resolve_name(name, self.names["__package__"]), fromlist=["*"])
        public = [each for each in module.__dict__ if not each.startswith("_")]
        for each in getattr(module, "__all__", public):
            self.names[each] = getattr(module, each)
'''


def with_loader(functions: Sequence[Code]) -> Code:
    """The results of `as_function`, below the class that they need."""
    has_star = any("__loader__.import_all(" in each.text for each in functions)
    loader = _LOADER_CLASS + _IMPORT_ALL * has_star + "\n"
    return Code.joined([Code.added(loader, functions[0].origins[0]), *functions])


def as_function(name: str, module: Code, is_package: bool = False) -> Code:
    """The function that holds a module, which must have no `__future__` import."""
    _require_no_local_namespace(module)
    _require_no_own_name(module)
    body = module.edited(_edits_for_function(module))
    statements = body.tree.body
    names = ", ".join(_global_names(module))
    if names:  # after the docstring, if there is one, but before any use of the names
        first = statements[ast.get_docstring(body.tree) is not None]
        shares_line = body.first_line(first) < first.lineno or first.col_offset
        declaration = f"global {names}"
        if shares_line and not getattr(first, "decorator_list", None):
            at = body.start(first)
            body = body.edited([Replacement(at, at, f"{declaration}; ")])
        else:
            body = body.edited([body.before(first, f"{declaration}\n")])
    in_strings = lines_inside_strings(body.text)
    indented = "\n".join(
        line if number in in_strings or not line else _INDENT + line.lstrip("\f")
        for number, line in enumerate(body.lines, 1)
    )
    arguments = f'"{name}"' + ", is_package=True" * is_package
    head = f"@{LOADER}({arguments})\ndef _packed_{re.sub(r'[^0-9A-Za-z]', '_', name)}():"
    tail = "" if statements else f"{_INDENT}pass\n"
    first_line, last_line = body.origins[0], body.origins[-1]
    parts = Code.added(head, first_line), Code(indented, body.origins), Code.added(tail, last_line)
    return Code.joined(parts)


def is_future(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.module == "__future__"


def postpones_annotations(module: Code) -> bool:
    futures = filter(is_future, module.tree.body)
    return any("annotations" in ast.unparse(each) for each in futures)


def without_futures(module: Code, file_postpones: bool = False) -> Code:
    """The module without `__future__` imports, which would act on the whole packed file.

    Its postponed annotations become strings, unless the whole file postpones them anyway.
    """
    edits = [module.replace(each, "pass") for each in module.tree.body if is_future(each)]
    if postpones_annotations(module) and not file_postpones:
        for node in _evaluated_annotations(module.tree):
            edits.append(module.replace(node, repr(ast.unparse(node))))
    return module.edited(edits)


def with_renamed_imports(module: Code, new_names: Mapping[str, str]) -> Code:
    """The module with its imports changed for top-level modules that have new names."""
    if not new_names:
        return module

    def renamed(name: str) -> str:
        top, dot, rest = name.partition(".")
        return new_names.get(top, top) + dot + rest

    def imports(alias: ast.alias) -> str:
        top = alias.name.partition(".")[0]
        if top not in new_names:
            return f"import {ast.unparse(alias)}"
        whole = f"import {renamed(alias.name)} as {alias.asname or top}"
        return whole if alias.asname or top == alias.name else f"{whole}, {renamed(top)} as {top}"

    edits = []
    for node in all_nodes(module.tree):
        argument = module_argument(node)
        if isinstance(node, ast.FunctionDef) and packed_module(node):
            argument = next(
                n for n in ast.walk(node.decorator_list[0]) if isinstance(n, ast.Constant)
            )
        match argument or node:
            case ast.Import(names) as found if any(is_under(a.name, new_names) for a in names):
                edits.append(module.replace(found, "; ".join(map(imports, names))))
            case ast.ImportFrom(str(name), names, 0) as found if is_under(name, new_names):
                statement = ast.ImportFrom(renamed(name), names, 0)
                edits.append(module.replace(found, ast.unparse(statement)))
            case ast.Constant(str(name)) as found if argument and is_under(name, new_names):
                edits.append(module.replace(found, f'"{renamed(name)}"'))
    return module.edited(edits)


def _global_names(module: Code) -> list[str]:
    with warnings.catch_warnings(action="ignore"):
        symbols = symtable.symtable(module.text, "<submission>", "exec").get_symbols()
    bound = (s for s in symbols if s.is_assigned() or s.is_imported() or s.is_declared_global())
    return [name for each in bound if (name := each.get_name()).isidentifier()]


def _edits_for_function(module: Code) -> Iterator[Replacement]:
    for node in own_nodes(module.tree):
        match node:
            case ast.ImportFrom(name, [ast.alias("*")], level):
                yield module.replace(node, f'__loader__.import_all("{"." * level}{name or ""}")')
            case ast.AnnAssign(ast.Name(name) as target, simple=1):
                yield module.replace(target, f"({name})")  # a bare global cannot be annotated
    for node in nodes_of(module.tree, ast.FunctionDef):
        decorators = () if packed_module(node) else map(ast.unparse, node.decorator_list)
        if any(map(_READS_SOURCE.search, decorators)):
            yield from _strings_by_line(module, node)


def _strings_by_line(module: Code, function: ast.FunctionDef) -> Iterator[Replacement]:
    """Split multi-line strings with unindented lines, which would break `textwrap.dedent`."""
    for node in ast.walk(function):
        if not isinstance(node, ast.Constant | ast.JoinedStr):
            continue
        lines = module.lines[node.lineno : node.end_lineno]
        if all(line.startswith(_INDENT) or not line.strip() for line in lines):
            continue
        if isinstance(node, ast.JoinedStr):
            message = "Once packed, this function's source could not be read. Indent this f-string."
            raise module.refusal(message, node)
        if isinstance(node.value, str | bytes):
            pieces = "\n".join(map(repr, node.value.splitlines(keepends=True) or [node.value]))
            yield module.replace(node, f"({pieces})")


def _require_no_local_namespace(module: Code) -> None:
    """Refuse top-level code such as `locals()`, whose meaning changes inside a function."""
    for node in own_nodes(module.tree):
        match node:
            case ast.Call(ast.Name("locals" | "vars" | "dir" as name), []):
                remedy = f"Write `globals()` for `{name}()`."
            case ast.Call(ast.Name("exec"), [_], []):
                remedy = "Give `exec` the argument `globals()`."
            case ast.Name("__annotations__"):
                remedy = "Do without `__annotations__`."
            case _:
                continue
        message = f"Once packed, this line would not see its module's names. {remedy}"
        raise module.refusal(message, node)


def _require_no_own_name(module: Code) -> None:
    for node in all_nodes(module.tree) if "__file__" in module.text else ():
        if isinstance(node, ast.Attribute | ast.Call) and _OWN_NAME.fullmatch(ast.unparse(node)):
            raise module.refusal(
                "Once packed, a helper has no file of its own. Use `__name__`.", node
            )


def _evaluated_annotations(scope: ast.AST) -> Iterator[ast.expr]:
    """All annotations but those of a function's local variables, which Python ignores."""
    for node in own_nodes(scope):
        if isinstance(node, ast.arg | ast.AnnAssign):
            if node.annotation and (isinstance(node, ast.arg) or not isinstance(scope, Function)):
                yield node.annotation
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            if not isinstance(node, ast.ClassDef) and node.returns:
                yield node.returns
            yield from _evaluated_annotations(node)
