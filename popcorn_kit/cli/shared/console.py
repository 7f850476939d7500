"""stdout and stderr: warnings, errors and progress."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from popcorn_kit.model.progress import LongWait, MayPrompt
from popcorn_kit.render.json_view import document
from popcorn_kit.render.text import escape_controls, say

out = Console(highlight=False)
err = Console(stderr=True, highlight=False)


def warn(message: str) -> None:
    say(err, ("warning: ", "bold yellow"), message)


def show_error(error: object, json: bool = False) -> None:
    say(err, ("error: ", "bold red"), str(error))
    if json:
        print(document(error=str(error)), flush=True)


@contextmanager
def progress_display() -> Iterator[Callable[[str], None]]:
    """Yield a progress callback: a spinner on a terminal, else a log line for long waits only."""
    if err.is_terminal:
        with err.status("") as status:

            def show(message: str) -> None:
                status.update(Text(escape_controls(message)))
                if isinstance(message, MayPrompt):
                    status.stop()  # the spinner would overwrite ssh's prompt
                else:
                    status.start()

            yield show
    else:
        yield lambda message: say(err, message) if isinstance(message, LongWait) else None
