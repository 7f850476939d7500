"""`pk init`."""

from pathlib import Path
from typing import Annotated

import typer

from popcorn_kit.cli.shared.arguments import JsonOption
from popcorn_kit.cli.shared.console import out
from popcorn_kit.render.json_view import document
from popcorn_kit.render.text import say


def init(
    folder: Annotated[Path, typer.Argument(help="The workspace.")] = Path(),
    problem: Annotated[
        str | None, typer.Option(metavar="NAME", help="The problem that AGENTS.md names.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Set up a workspace: its state folder, ignore rules, a Makefile and AGENTS.md."""
    from popcorn_kit.init import init

    made = init(folder, problem)
    written, kept = (list(map(str, paths)) for paths in (made.written, made.kept))
    if json:
        print(document(files=written, kept=kept))
        return
    say(out, f"Wrote {', '.join(written)}." if written else "The workspace is set up already.")
    if kept:
        say(out, f"Left unchanged: {', '.join(kept)}.")
