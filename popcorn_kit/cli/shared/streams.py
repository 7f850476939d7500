"""Standard streams that are closed, full, or pipes whose reader has gone."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO

from popcorn_kit.cli.shared.exit_codes import PIPE_CLOSED
from popcorn_kit.errors import KitError


@contextmanager
def checked_stdout() -> Iterator[None]:
    """End the command as a shell expects if stdout fails. rich and click would exit with 1."""

    def end(error: OSError) -> None:
        if isinstance(error, BrokenPipeError):
            sys.exit(PIPE_CLOSED)
        raise KitError(f"Cannot write to standard output: {error.strerror}.") from None

    if sys.stdout is None:
        raise KitError("Standard output is closed. Send it to /dev/null instead.")
    with redirect_stdout(stream := _WatchedStream(sys.stdout, end)):
        try:
            yield
        finally:
            stream.flush()


@contextmanager
def optional_stderr() -> Iterator[None]:
    """Ignore errors on stderr, so that a failed progress line cannot end a run."""
    with (
        Path(os.devnull).open("w") as nowhere,
        redirect_stderr(_WatchedStream(sys.stderr or nowhere, lambda error: None)),
    ):
        yield


class _WatchedStream:
    def __init__(self, stream: TextIO, on_error: Callable[[OSError], None]) -> None:
        stream.reconfigure(errors="replace")  # type: ignore[attr-defined]
        self._stream, self._on_error = stream, on_error

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._try(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    def _try(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError as error:
            # Python flushes once more as it exits, which must not fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            self._on_error(error)
