"""`pk pull`."""

from pathlib import Path
from typing import Annotated

import typer

from popcorn_kit.cli.shared.arguments import BoardArgument, JsonOption
from popcorn_kit.cli.shared.console import out
from popcorn_kit.cli.shared.exit_codes import exit_on_refusal
from popcorn_kit.render.json_view import (
    document,
)


def pull(
    board: BoardArgument,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: boards/ in the state folder.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite edited files.")] = False,
    json: JsonOption = False,
) -> None:
    """Turn a live board's harness into a local problem."""
    from popcorn_kit.pull import pull
    from popcorn_kit.render.boards import pulled_json, show_pulled

    with exit_on_refusal(json):
        pulled = pull(board, output, force=force)
    if json:
        print(document(**pulled_json(pulled)))
    else:
        show_pulled(out, pulled)
