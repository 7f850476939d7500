"""`pk mcp`."""

import os
from importlib.util import find_spec
from typing import Annotated

import typer

from popcorn_kit.errors import KitError


def mcp(
    allow_submit: Annotated[
        bool, typer.Option("--allow-submit", help="Also offer the tool that uploads a file.")
    ] = False,
    wait: Annotated[
        float,
        typer.Option(metavar="S", min=0, help="A longer call continues as a job to poll."),
    ] = 45,
) -> None:
    """Serve the commands to a coding agent, by the Model Context Protocol on stdio."""
    if not (find_spec("mcp") and find_spec("mcp.server.mcpserver")):
        raise KitError("pk mcp needs the package mcp 2. Run `pip install 'popcorn-kit[mcp]'`.")
    leaderboard = _named_leaderboard() if allow_submit else None
    from popcorn_kit.cli.mcp.tools import make_server

    make_server(leaderboard, wait).run("stdio")


def _named_leaderboard() -> str:
    """The server's URL. It must be set explicitly, since clients forward only a few variables."""
    from popcorn_kit.leaderboard.account import DEFAULT_URL, server_url

    if not os.environ.get("POPCORN_API_URL", "").strip():
        raise KitError(
            "--allow-submit needs the server to be named. For the public one, add this to the "
            f'client\'s set-up: "env": {{"POPCORN_API_URL": "{DEFAULT_URL}"}}'
        )
    return server_url()
