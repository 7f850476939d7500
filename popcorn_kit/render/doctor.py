"""What `pk doctor` found, in the terminal."""

from rich.console import Console

from popcorn_kit.doctor import Health
from popcorn_kit.render.text import say


def show_health(console: Console, health: Health) -> None:
    if health.target:
        say(console, (f"{'target':24}", "bold"), health.target)
    for item in health.items:
        mark = ("ok   ", "green") if not item.remedy else ("fix  ", "yellow")
        say(console, mark, (f"{item.name:19}", "bold"), item.found or "not found")
        if item.remedy:
            say(console, item.remedy, indent=24)
    console.print()
    for kind, support in health.runs.items():
        say(console, (f"{kind} submissions: ", "bold"), support)
