"""`pk rank`."""

from typing import Annotated

import typer

from popcorn_kit.cli.shared.arguments import BoardArgument, JsonOption
from popcorn_kit.cli.shared.console import out, warn
from popcorn_kit.cli.shared.exit_codes import exit_on_refusal
from popcorn_kit.render.json_view import (
    document,
)
from popcorn_kit.render.text import say

_DEFAULT_LIMIT = 10


def rank(
    board: BoardArgument,
    gpu: Annotated[
        str | None, typer.Option("--gpu", metavar="GPU", help="Default: all of the board's GPUs.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Default: 10, or all with --json.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Show a board's ranking, and where your best local time would stand."""
    from popcorn_kit.rank import rank
    from popcorn_kit.render.boards import ranking_json, show_ranking

    with exit_on_refusal(json):
        found, rankings = rank(board, gpu, warn)
    limit = _DEFAULT_LIMIT if limit is None and not json else limit or None
    if json:
        print(document(board=found.name, rankings=[ranking_json(each, limit) for each in rankings]))
        return
    for ranking in rankings:
        show_ranking(out, found, ranking, limit)
    if not any(ranking.local for ranking in rankings):
        note = "No local time is shown: that needs a run with the board's GPU and scored cases."
        say(out, (note, "dim"))
