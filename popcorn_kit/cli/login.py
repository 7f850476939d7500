"""`pk login`."""

import os
from typing import Annotated

import typer

from popcorn_kit.cli.shared.arguments import (
    JsonOption,
)
from popcorn_kit.cli.shared.console import err, out
from popcorn_kit.cli.shared.exit_codes import (
    exit_on_refusal,
)
from popcorn_kit.render.json_view import (
    document,
)
from popcorn_kit.render.text import say

_LOGIN_WAIT = 600.0  # seconds; the server may forget an unconfirmed id after that


def login(
    provider: Annotated[str, typer.Argument(metavar="[github|discord]")] = "github",
    reset: Annotated[
        bool,
        typer.Option(
            "--reset", help="Get a new id for an existing account. The old one stops working."
        ),
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a login that works, or a broken file.")
    ] = False,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Print the login address instead of opening it.")
    ] = False,
    wait: Annotated[
        float,
        typer.Option(metavar="S", min=0, help="Seconds to wait for the login in the browser."),
    ] = _LOGIN_WAIT,
    json: JsonOption = False,
) -> None:
    """Log in to the leaderboard. The login is shared with popcorn-cli."""
    from popcorn_kit.leaderboard.account import account_path
    from popcorn_kit.login import login, reset_hint

    def visit(address: str) -> None:
        if not no_browser and _open_in_browser(address):
            say(err, "Finish in your browser. If none opened, start again with --no-browser.")
        else:
            say(err, "Open this address, and show it to no one: it holds your new login.")
            say(err, (address, "cyan"))
        say(err, f"Waiting. {reset_hint(reset)}")

    with exit_on_refusal(json):
        is_new = login(provider, visit, wait, reset=reset, force=force)
    if json:
        print(document(logged_in=True, new=is_new, file=str(account_path())))
    elif is_new:
        say(out, f"Logged in. The id is in {account_path()}, which only you can read.")
    else:
        say(out, "You are logged in already. --reset gets a new id, and --force another account.")


def _open_in_browser(address: str) -> bool:
    """Return whether a browser opened. With no screen, Python would start a text browser here."""
    import webbrowser

    has_screen = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    return has_screen and err.is_terminal and webbrowser.open(address)
