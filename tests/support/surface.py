"""What programs can rely on, as sets of facts: flags, signatures and JSON keys.

tests/data/release/surface.json holds the same facts for commit 3a6323f. A release may add facts.
"""

import dataclasses
import inspect
import json
from importlib import import_module

import typer.main

from popcorn_kit.cli import app

# In the order in which they are run. `right`, `wrong` and `knobs` are submissions.
JSON_COMMANDS = """
problems
problems histogram_v2
problems new rows
problems remove rows
new grayscale
check right.py {problem}
check wrong.py {problem}
check absent.py
diff wrong.py {problem}
bench right.py --no-compile {problem}
compare right.py right.py --rounds 3 {problem}
profile right.py {problem}
tune knobs.py --dry-run
tune knobs.py --rounds 3 {problem}
pack right.py --no-check
submit right.py --no-check --mode leaderboard
submissions
submissions show 101
boards
rank histogram_v2
pull histogram_v2
join for-club
login
history
history show 5
history show 8
history show 10
history diff 5 6
history restore 1
report
target
doctor
"""


def flags(command=None, path="pk"):
    command = command or typer.main.get_command(app)
    yield path
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for position, each in enumerate(arguments):
        yield f"{path}: argument {position}, nargs {each.nargs}, required {each.required}"
    for each in command.params:
        for flag in each.opts if each not in arguments else ():
            takes = "a flag" if each.is_flag else f"default {each.default}"
            yield f"{path} {flag}: {takes}"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from flags(subcommand, f"{path} {name}")


def signatures(names):
    """For dotted names under popcorn_kit, each imported by that very path."""
    for name in names:
        module, _, attribute = name.rpartition(".")
        value = getattr(import_module(f"popcorn_kit.{module}"), attribute)
        yield name
        if inspect.isfunction(value) or dataclasses.is_dataclass(value):
            yield from _parameters(name, value)
        for member, inner in vars(value).items() if inspect.isclass(value) else ():
            if not member.startswith("_"):
                yield f"{name}.{member}"
                if inspect.isfunction(inner):
                    yield from _parameters(f"{name}.{member}", inner)


def _parameters(name, function):
    parameters = inspect.signature(function).parameters.values()
    required = [each.name for each in parameters if each.default is each.empty]
    yield f"{name} requires ({', '.join(required)})"
    for position, each in enumerate(parameters):
        place = "by keyword" if each.kind is each.KEYWORD_ONLY else f"at {position}"
        is_plain = isinstance(each.default, int | float | str | None)
        yield f"{name} takes {each.name} {place}" + (f" = {each.default!r}" if is_plain else "")


def json_keys(pk, problem):
    """Every path of keys that the commands print. `pk` runs one in a prepared workspace."""
    for line in JSON_COMMANDS.strip().splitlines():
        done = pk(*line.format(problem=f"--problem {problem} --device cpu").split(), "--json")
        label = line.removesuffix(" {problem}")
        yield f"{label}: exit code {done.returncode}"
        yield from (f"{label}: {path}" for path in _paths(json.loads(done.stdout)))


def _paths(value, prefix=""):
    if isinstance(value, list):
        for each in value:
            yield from _paths(each, f"{prefix}[]")
    elif isinstance(value, dict):
        for key, each in value.items():
            yield f"{prefix}.{key}"
            yield from _paths(each, f"{prefix}.{key}")
