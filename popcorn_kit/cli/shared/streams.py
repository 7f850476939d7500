"""Standard output that is closed, full, or a pipe whose reader has gone."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO

from popcorn_kit.cli.shared.exit_codes import PIPE_CLOSED
from popcorn_kit.errors import KitError


@contextmanager
def checked_stdout() -> Iterator[None]:
    """End the command as a shell expects if stdout fails. rich and click would exit with 1."""
    if sys.stdout is None:
        raise KitError("Standard output is closed. Send it to /dev/null instead.")
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    with redirect_stdout(stream := _CheckedStream(sys.stdout)):
        try:
            yield
        finally:
            stream.flush()


class _CheckedStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> Any:
        return self._checked(lambda: self._stream.write(text))

    def flush(self) -> None:
        self._checked(self._stream.flush)

    def _checked(self, action: Callable[[], object]) -> object:
        try:
            return action()
        except OSError as error:
            # Python flushes once more as it exits, which must not fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            if isinstance(error, BrokenPipeError):
                sys.exit(PIPE_CLOSED)
            raise KitError(f"Cannot write to standard output: {error.strerror}.") from None
