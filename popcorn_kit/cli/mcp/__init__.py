"""`pk mcp`."""

from importlib.util import find_spec
from typing import Annotated

import typer

from popcorn_kit.errors import KitError


def mcp(
    allow_submit: Annotated[
        bool, typer.Option("--allow-submit", help="Also offer the tool that uploads a file.")
    ] = False,
) -> None:
    """Serve the commands to a coding agent, by the Model Context Protocol on stdio."""
    if not (find_spec("mcp") and find_spec("mcp.server.mcpserver")):
        raise KitError("pk mcp needs the package mcp 2. Run `pip install 'popcorn-kit[mcp]'`.")
    from popcorn_kit.cli.mcp.calls import stop_calls_on_sigterm
    from popcorn_kit.cli.mcp.tools import make_server

    stop_calls_on_sigterm()
    make_server(allow_submit).run("stdio")
