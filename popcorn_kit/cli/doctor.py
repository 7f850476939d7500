"""`pk doctor`."""

from dataclasses import asdict

import typer

from popcorn_kit.cli.shared.arguments import DeviceOption, JsonOption, OnOption
from popcorn_kit.cli.shared.console import out
from popcorn_kit.cli.shared.exit_codes import NOT_RUN, PASSED
from popcorn_kit.render.json_view import (
    document,
)


def doctor(device: DeviceOption = None, on: OnOption = None, json: JsonOption = False) -> None:
    """Say what this machine, or a target, can run, and how to fix what it cannot."""
    from popcorn_kit.doctor import examine
    from popcorn_kit.render.doctor import show_health

    health = examine(device, on)
    if json:
        print(document(**asdict(health)))
    else:
        show_health(out, health)
    raise typer.Exit(PASSED if health.is_usable else NOT_RUN)
