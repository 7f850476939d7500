"""Names that two of a submission's modules use differently, and so cannot share in one file."""

import ast
import builtins
import symtable
import warnings
from collections.abc import Iterator, Sequence
from itertools import permutations

from popcorn_kit.source.submission.helpers import Module
from popcorn_kit.source.submission.limits import UnusableError
from popcorn_kit.source.submission.liveness import live_nodes
from popcorn_kit.source.submission.scopes import declared_global, defined_by, own_nodes
from popcorn_kit.source.submission.static_paths import StaticPaths

# For each name: the line that first binds it, and what it is bound to. Equal values are the same
# object, or the same constant.
_Bindings = dict[str, tuple[int, set[object]]]


def require_distinct_names(modules: Sequence[Module]) -> None:
    bindings = {module: _bindings(module) for module in modules}
    builtins_used = {module: _builtins_used(module) for module in modules}
    for module, other in permutations(modules, 2):
        for name, (line, values) in bindings[module].items():
            other_line, other_values = bindings[other].get(name, (0, values))
            if values != other_values:
                clash = f"is also defined at {other.path}:{other_line}"
            elif name in builtins_used[other]:
                clash = f"would hide the built-in that {other.path} uses"
            else:
                continue
            message = f"`{name}` {clash}. The server gets both as one file, so rename one."
            raise UnusableError("local-file", message, module.path, line)


def _bindings(module: Module) -> _Bindings:
    found: _Bindings = {name: (1, {module}) for name in declared_global(module.tree)}
    for name, line, value in _bound_at_top_level(module):
        if not name.startswith("__") and name != "*":
            found[name] = line, {value, *found.get(name, (0, ()))[1]}
    return found


def _bound_at_top_level(module: Module) -> Iterator[tuple[str, int, object]]:
    live, paths = (
        set(live_nodes(module.tree, is_library=True)),
        StaticPaths(module.tree, module.path),
    )
    nodes = [node for node in own_nodes(module.tree) if node in live]
    read_later = _globals_read(_symbols(module).get_children())
    handled: set[ast.AST] = set()
    for node in nodes:
        match node:
            case ast.Import(aliases) | ast.ImportFrom(names=aliases) if node not in handled:
                for alias in aliases:
                    name = alias.asname or alias.name.partition(".")[0]
                    is_shared = isinstance(node, ast.ImportFrom) and node in module.rewrites
                    if name not in module.aliases and (alias.asname or not is_shared):
                        source = alias.name if alias.asname else name
                        yield name, node.lineno, (getattr(node, "module", None), source)
            case ast.Assign([ast.Name(name) as target], value) if node not in handled:
                handled.add(target)
                if module.rewrites.get(value) != name:  # `name = helper.name` changes nothing
                    is_constant = isinstance(value, ast.Constant) or paths.local_path(value)
                    yield name, node.lineno, ast.dump(value) if is_constant else module
            case ast.Try(body, handlers) if any(each in module.rewrites for each in body):
                # Once the helper is inlined, its import cannot fail.
                handled.update(each for handler in handlers for each in ast.walk(handler))
            case ast.For(target) | ast.withitem(_, ast.expr() as target):
                # Each module sets such a variable anew before it reads it.
                handled.update(n for n in ast.walk(target) if defined_by(n) not in read_later)
            case ast.Name() | ast.stmt() if node not in handled and (bound := defined_by(node)):
                yield bound, node.lineno, module


def _builtins_used(module: Module) -> set[str]:
    table = _symbols(module)
    bound = {s.get_name() for s in table.get_symbols() if s.is_assigned() or s.is_imported()}
    return (_globals_read([table]) - bound) & vars(builtins).keys()


def _symbols(module: Module) -> symtable.SymbolTable:
    with warnings.catch_warnings(action="ignore"):
        return symtable.symtable(module.source, "<submission>", "exec")


def _globals_read(tables: Sequence[symtable.SymbolTable]) -> set[str]:
    symbols = (symbol for table in tables for symbol in table.get_symbols())
    own = {each.get_name() for each in symbols if each.is_global() and each.is_referenced()}
    return own.union(*(_globals_read(table.get_children()) for table in tables))
