"""`pk join`."""

from typing import Annotated

import typer

from popcorn_kit.cli.shared.arguments import JsonOption
from popcorn_kit.cli.shared.console import out
from popcorn_kit.cli.shared.exit_codes import exit_on_refusal
from popcorn_kit.errors import KitError
from popcorn_kit.render.json_view import document
from popcorn_kit.render.text import say


def join(
    code: Annotated[str, typer.Argument(help="The invitation's code.")], json: JsonOption = False
) -> None:
    """Join a closed board."""
    from popcorn_kit.leaderboard import connect

    if not code.strip():
        raise KitError("The code is empty. Give the one in your invitation.")
    with exit_on_refusal(json):
        joined = connect().join(code.strip())
    if json:
        print(document(boards=joined))
    else:
        say(out, f"Joined {', '.join(joined) or 'no board'}.")
