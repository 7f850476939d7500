"""`pk target`."""

from typing import Annotated

import typer

from popcorn_kit.cli.shared.arguments import JsonOption
from popcorn_kit.cli.shared.console import out
from popcorn_kit.render.json_view import (
    document,
)
from popcorn_kit.render.text import say


def target(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[TARGET]", help="The new default for --on. `local` clears it."),
    ] = None,
    json: JsonOption = False,
) -> None:
    """Show or set where this workspace's commands run."""
    from popcorn_kit.base.trust import is_chosen
    from popcorn_kit.targets.default import default_target, set_default_target, stored_target

    if name is not None:
        set_default_target(name)
    stored = stored_target()
    is_confirmed = stored is None or is_chosen("target", stored)
    if json:
        print(document(target=stored or "local", confirmed=is_confirmed))
    else:
        chosen = default_target()
        where = f"{chosen}. `pk doctor` tests it" if chosen else "this machine"
        say(out, f"Commands in this workspace run on {where}.")
