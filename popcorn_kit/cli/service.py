"""The commands about the leaderboard. Each imports its use case late, to keep --help quick."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from popcorn_kit.cli import common
from popcorn_kit.cli.common import JsonOption, err, out, warn
from popcorn_kit.errors import KitError
from popcorn_kit.render.json_view import document
from popcorn_kit.render.text import counted, say

BoardArgument = Annotated[str, typer.Argument(help="See `pk boards`.")]
_LOGIN_WAIT = 600.0  # the server may forget an unconfirmed id after that
_TOP = 10


@contextmanager
def talking(json: bool) -> Iterator[None]:
    """A refusal is the service's verdict, and so has the exit code of a failure."""
    from popcorn_kit.service import RefusedError

    try:
        with common.interruptible(json):
            yield
    except RefusedError as error:
        common.show_error(error, json)
        raise typer.Exit(common.FAILED) from None


def login(
    provider: Annotated[str, typer.Argument(metavar="[github|discord]")] = "github",
    reset: Annotated[
        bool, typer.Option("--reset", help="For an account that exists. Its old id stops working.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a login that works, or a broken file.")
    ] = False,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Print the address.")] = False,
    wait: Annotated[float, typer.Option(metavar="S", min=0, help="For the browser.")] = _LOGIN_WAIT,
    json: JsonOption = False,
) -> None:
    """Log in to the leaderboard. The login is shared with popcorn-cli."""
    from popcorn_kit.login import login, other_way
    from popcorn_kit.service.account import account_path

    def visit(address: str) -> None:
        if not no_browser and _open_in_browser(address):
            say(err, "Finish in your browser. If none opened, start again with --no-browser.")
        else:
            say(err, "Open this address, and show it to no one: it holds your new login.")
            say(err, (address, "cyan"))
        say(err, f"Waiting. {other_way(reset)}")

    with talking(json):
        is_new = login(provider, visit, wait, reset=reset, force=force)
    if json:
        print(document(logged_in=True, new=is_new, file=str(account_path())))
    elif is_new:
        say(out, f"Logged in. The id is in {account_path()}, which only you can read.")
    else:
        say(out, "You are logged in already. --reset gets a new id, and --force another account.")


def join(
    code: Annotated[str, typer.Argument(help="The invitation's code.")], json: JsonOption = False
) -> None:
    """Join a closed board."""
    from popcorn_kit.service import connect

    if not code.strip():
        raise KitError("The code is empty. Give the one in your invitation.")
    with talking(json):
        joined = connect().join(code.strip())
    if json:
        print(document(boards=joined))
    else:
        say(out, f"Joined {', '.join(joined) or 'no board'}.")


def boards(
    ended: Annotated[bool, typer.Option("--all", help="Those that have ended too.")] = False,
    json: JsonOption = False,
) -> None:
    """List the leaderboard's boards."""
    from popcorn_kit.render.boards import board_json, show_boards
    from popcorn_kit.service import anonymous

    with talking(json):
        found = sorted(anonymous().boards(), key=lambda each: (each.has_ended, each.name))
    if json:
        print(document(boards=list(map(board_json, found))))
        return
    shown = [board for board in found if ended or not board.has_ended]
    show_boards(out, shown)
    if len(shown) < len(found):
        say(out, (f"--all adds {counted(len(found) - len(shown), 'ended board')}.", "dim"))


def rank(
    board: BoardArgument,
    gpu: Annotated[
        str | None, typer.Option("--gpu", metavar="GPU", help="Default: each of the board's.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Default: 10, or all with --json.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Show a board's ranking, and where your best local time would stand."""
    from popcorn_kit.rank import rank
    from popcorn_kit.render.boards import ranking_json, show_ranking

    with talking(json):
        found, rankings = rank(board, gpu, warn)
    limit = _TOP if limit is None and not json else limit or None
    if json:
        print(document(board=found.name, rankings=[ranking_json(each, limit) for each in rankings]))
        return
    for ranking in rankings:
        show_ranking(out, found, ranking, limit)
    if not any(ranking.local for ranking in rankings):
        say(out, ("No local time compares: that takes the board's GPU and scored cases.", "dim"))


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

    with talking(json):
        pulled = pull(board, output, force=force)
    if json:
        print(document(**pulled_json(pulled)))
    else:
        show_pulled(out, pulled)


def _open_in_browser(address: str) -> bool:
    """Without a screen, Python would start a text browser in this very terminal."""
    import webbrowser

    has_screen = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    return has_screen and err.is_terminal and webbrowser.open(address)
