"""stdout and stderr: warnings, errors and progress."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from json import dumps
from typing import Any

from rich.console import Console
from rich.status import Status
from rich.text import Text

from popcorn_kit.model.progress import CaseEnded, CaseFailed, LongWait, MayPrompt, Queued
from popcorn_kit.render.brief import brief
from popcorn_kit.render.json_view import document
from popcorn_kit.render.text import escape_controls, say
from popcorn_kit.targets.remote.kept_agents import left_running

_QUIET_SECONDS = 10  # a log gets a line of progress after this long without one
_QUICK_SECONDS = 2  # a run that ends sooner shows only its result
ALL_PROGRESS = "POPCORN_KIT_ALL_PROGRESS"  # if this is set, the log gets every line
JSON_WARNINGS = "POPCORN_KIT_JSON_WARNINGS"  # `pk mcp` sets this one for the commands that it runs
out = Console(highlight=False)
err = Console(stderr=True, highlight=False)
_spinners: list[Status] = []


def warn(message: str) -> None:
    if os.environ.get(JSON_WARNINGS):
        err.out(dumps({"warning": message}))
    else:
        say(err, ("warning: ", "bold yellow"), message)


def show_error(error: object, json: bool = False) -> None:
    say(err, ("error: ", "bold red"), str(error))
    if json:
        print(document(error=str(error)), flush=True)


def confirm(question: str) -> bool:
    """Ask on the terminal. Without one, the answer is no."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    for spinner in _spinners:
        spinner.stop()  # the next progress message starts it again
    print(escape_controls(question), "[y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def print_json(is_brief: bool, **fields: Any) -> None:
    print(document(**(brief(fields) if is_brief else fields)), flush=True)


def show_running_costs() -> None:
    for route in left_running():
        warn(
            f"{route.name} stays warm, and is billed, for {route.linger_seconds} s more. "
            "`pk agents --stop` ends it now."
        )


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
                if isinstance(message, Queued):
                    say(err, (message, "dim"))

            _spinners.append(status)
            try:
                yield _with_cases(show, CaseEnded)
            finally:
                _spinners.remove(status)
    elif os.environ.get(ALL_PROGRESS):
        yield _log_every_message
    else:
        yield _with_cases(_progress_log(), CaseFailed)


def _log_every_message(message: str) -> None:
    if isinstance(message, CaseFailed) and os.environ.get(JSON_WARNINGS):
        err.out(dumps({"failed": message}))
    else:
        say(err, message)


def _with_cases(show: Callable[[str], None], kind: type[CaseEnded]) -> Callable[[str], None]:
    """Print a line for each case of this kind, once the run has proved slow."""
    started, pending = time.monotonic(), list[str]()

    def progress(message: str) -> None:
        if isinstance(message, kind):
            pending.append(message)
        while pending and time.monotonic() - started >= _QUICK_SECONDS:
            say(err, (line := pending.pop(0), "red" if isinstance(line, CaseFailed) else "dim"))
        if not isinstance(message, CaseEnded):
            show(message)

    return progress


def _progress_log() -> Callable[[str], None]:
    logged_at = time.monotonic()

    def log(message: str) -> None:
        nonlocal logged_at
        if isinstance(message, LongWait) or time.monotonic() - logged_at >= _QUIET_SECONDS:
            say(err, message)
            logged_at = time.monotonic()

    return log
