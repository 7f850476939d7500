"""`pk boards`."""

from typing import Annotated

import typer

from popcorn_kit.cli.shared.arguments import JsonOption
from popcorn_kit.cli.shared.console import out
from popcorn_kit.cli.shared.exit_codes import exit_on_refusal
from popcorn_kit.render.json_view import (
    document,
)
from popcorn_kit.render.text import counted, say


def boards(
    ended: Annotated[bool, typer.Option("--all", help="Include boards that have ended.")] = False,
    json: JsonOption = False,
) -> None:
    """List the leaderboard's boards."""
    from popcorn_kit.leaderboard import anonymous
    from popcorn_kit.render.boards import board_json, show_boards

    with exit_on_refusal(json):
        found = sorted(anonymous().boards(), key=lambda each: (each.has_ended, each.name))
    if json:
        print(document(boards=list(map(board_json, found))))
        return
    shown = [board for board in found if ended or not board.has_ended]
    show_boards(out, shown)
    if len(shown) < len(found):
        say(out, (f"--all adds {counted(len(found) - len(shown), 'ended board')}.", "dim"))
