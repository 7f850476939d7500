"""stdout and stderr: warnings, errors and progress."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from popcorn_kit.model.progress import LongWait, MayPrompt
from popcorn_kit.render.json_view import document
from popcorn_kit.render.text import escape_controls, say

_QUIET_SECONDS = 10  # a log gets a line of progress after this long without one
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
    """Yield a progress callback: a spinner on a terminal, else log lines during long work."""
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
        yield _progress_log()


def _progress_log() -> Callable[[str], None]:
    logged_at = time.monotonic()

    def log(message: str) -> None:
        nonlocal logged_at
        if isinstance(message, LongWait) or time.monotonic() - logged_at > _QUIET_SECONDS:
            say(err, message)
            logged_at = time.monotonic()

    return log
