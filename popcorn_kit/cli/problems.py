"""`pk problems` and its subcommands."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from popcorn_kit.base.paths import program
from popcorn_kit.cli.shared.arguments import TARGETS, JsonOption, resolve_target
from popcorn_kit.cli.shared.console import out, progress_display, warn
from popcorn_kit.cli.shared.exit_codes import interruptible
from popcorn_kit.options import Options
from popcorn_kit.render.json_view import document, problem_json
from popcorn_kit.render.text import counted, say

if TYPE_CHECKING:
    from popcorn_kit.catalog import ProblemList


class _ShowsByDefault(TyperGroup):
    """A command group that runs `show` when no subcommand is given."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args[:1] == ["--json"]:
            args = [*args[1:], "--json"]
        has_subcommand = args and args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if has_subcommand else ["show", *args])


app = typer.Typer(
    cls=_ShowsByDefault,
    rich_markup_mode=None,
    help="List the problems, show the one named, or add more.",
)


@app.command()
def show(
    name: Annotated[str | None, typer.Argument(help="A problem to show in full.")] = None,
    on: Annotated[str | None, typer.Option(metavar="TARGET", help=TARGETS)] = None,
    json: JsonOption = False,
) -> None:
    """List the problems, or show one's inputs, cases and tolerance. `show` may be left out."""
    from popcorn_kit.catalog import listing
    from popcorn_kit.describe import describe
    from popcorn_kit.render.problems import show_description, show_problems
    from popcorn_kit.source.problem import find_problem

    if name is None:
        found = listing()
        if not _warn_and_print_json(found, json):
            show_problems(out, found.problems)
        return
    target = Options(on=resolve_target(on)).target  # listing problems needs no target
    with interruptible(json):
        description = describe(find_problem(name), target)
    if json:
        details = {
            **asdict(description.contract),
            **asdict(description.first_test),
            "obstacle": description.obstacle,
        }
        del details["features"]
        details["rtol"], details["atol"] = details.pop("tolerance") or (None, None)
        print(document(problems=[{**problem_json(description.problem), **details}], target=target))
    else:
        show_description(out, description)
        if target:
            say(out, (f"Its code ran through {target}.", "dim"), indent=2)


@app.command()
def add(
    source: Annotated[
        str,
        typer.Argument(
            metavar="PATH|GIT-URL",
            help="A problem's folder, a tree of them, or a KernelBench .py file.",
        ),
    ],
    json: JsonOption = False,
) -> None:
    """Add problems to this workspace, so that --problem and a file's header can name them."""
    from popcorn_kit import catalog
    from popcorn_kit.render.problems import show_problems

    with interruptible(json), progress_display() as progress:
        progress(f"reading {source}")
        found = catalog.add(source)
    if not _warn_and_print_json(found, json):
        say(out, f"Added {counted(len(found.problems), 'problem')}.")
        show_problems(out, found.problems)


@app.command()
def new(
    name: Annotated[str, typer.Argument(help="Its name, or a path that ends in its name.")],
    json: JsonOption = False,
) -> None:
    """Write a folder for a problem of your own, with an example that works, and add it."""
    from popcorn_kit import catalog

    found = catalog.create(Path(name))
    if not _warn_and_print_json(found, json):
        say(out, f"Wrote and added {name}, with a softmax as the example.")
        say(out, "Replace it with your problem: the comments in each file say what goes there.")
        say(out, "Next: ", (shlex.join([*program(), "new", found.problems[0].name]), "cyan"))


@app.command()
def remove(
    source: Annotated[str, typer.Argument(metavar="NAME|PATH|GIT-URL", help="What was added.")],
    json: JsonOption = False,
) -> None:
    """Undo `pk problems add`. No files are deleted."""
    from popcorn_kit import catalog

    place = catalog.remove(source)
    if json:
        print(document(removed=str(place)))
    else:
        say(out, f"Forgot {place}. Its files are untouched.")


def _warn_and_print_json(found: "ProblemList", json: bool) -> bool:
    """Warn about unreadable problems, print the listing if `json` is set, and return `json`."""
    for error in found.errors:
        warn(error)
    if json:
        print(document(problems=list(map(problem_json, found.problems)), errors=found.errors))
    return json
