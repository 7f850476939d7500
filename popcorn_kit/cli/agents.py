"""`pk agents`."""

from dataclasses import asdict
from typing import Annotated

import typer

from popcorn_kit.base.device_queue import all_occupants
from popcorn_kit.cli.shared.arguments import JsonOption
from popcorn_kit.cli.shared.console import out
from popcorn_kit.render.json_view import document
from popcorn_kit.render.text import say
from popcorn_kit.targets.remote.kept_agents import kept_agents


def agents(
    stop: Annotated[bool, typer.Option("--stop", help="End them all.")] = False,
    json: JsonOption = False,
) -> None:
    """List or stop the agents that stay warm between commands, here and on targets."""
    found, queues = kept_agents(stop), all_occupants()
    if json:
        print(document(agents=list(map(asdict, found)), stopped=stop, queues=queues))
        return
    for agent in found:
        if agent.seconds_left is None:
            state = "in use, and ends with that command" if stop else "in use"
        else:
            state = "stopped" if stop else f"idle, and ends in {agent.seconds_left} s"
        say(out, (agent.target, "bold"), f"  {state}")
    if not found:
        say(out, "No agent is running.")
    for device, labels in queues.items():
        say(out, (f"queue for {device}", "bold"), f"  {'; '.join(labels)}")
