"""Exit codes, and the ways in which a command ends early."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import typer

from popcorn_kit.cli.shared.console import err, show_error
from popcorn_kit.render.json_view import (
    document,
)
from popcorn_kit.render.text import say

PASSED, FAILED, UNUSABLE, NOT_RUN, INTERRUPTED = 0, 1, 2, 3, 130
PIPE_CLOSED = 141  # as if ended by SIGPIPE


def exit_code(verdicts: Iterable[str]) -> int:
    """Return the exit code for the worst of the verdicts."""
    seen = set(verdicts)
    if "fail" in seen:
        return FAILED
    return NOT_RUN if seen & {"not-run", "partial"} else PASSED


@contextmanager
def interruptible(json: bool) -> Iterator[None]:
    """Turn Ctrl-C into a message and exit code 130."""
    try:
        yield
    except KeyboardInterrupt:
        message = "Interrupted by Ctrl-C, so there is no result."
        say(err, message)
        if json:
            print(document(error=message))
        raise typer.Exit(INTERRUPTED) from None


@contextmanager
def exit_on_refusal(json: bool) -> Iterator[None]:
    """Exit as for a failed submission if the server refuses a request. Also handles Ctrl-C."""
    from popcorn_kit.leaderboard import RefusedError

    try:
        with interruptible(json):
            yield
    except RefusedError as error:
        show_error(error, json)
        raise typer.Exit(FAILED) from None
