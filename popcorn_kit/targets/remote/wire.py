"""The lines that the kit and its agent on another machine exchange."""

import base64
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from popcorn_kit.base.codec import Codec
from popcorn_kit.base.cuda import machine
from popcorn_kit.base.lines import complete_lines

# The kit pings every PING_SECONDS. The agent answers, and either side gives up after a silence.
PING_SECONDS, SILENCE_SECONDS = 10, 60
SILENT_PINGS = SILENCE_SECONDS // PING_SECONDS
# RELEASE closes one command's workers and turns, and leaves the agent running for the next.
PING, RELEASE, QUIT = b"", b"release", b"quit"


@dataclass(frozen=True)
class Call:
    id: str
    method: str
    arguments: tuple[object, ...]


@dataclass(frozen=True)
class Answer:
    id: str
    value: object = None
    error: str | None = None


@dataclass(frozen=True)
class Received:
    """What a worker has sent since it was last asked, and how it was lost, if it was."""

    lines: tuple[str, ...]
    loss: tuple[str, int | None, str] | None = None  # the fields of a WorkerLostError
    printed: str | None = None  # None if there is nothing new


_CODEC = Codec(vars(machine), globals())


def to_line(message: Call | Answer) -> bytes:
    return _CODEC.dumps(message).encode() + b"\n"


def from_line(line: bytes) -> object:
    """The decoded message, or None for a fragment left by a killed writer or earlier reader."""
    try:
        return _CODEC.loads(line)
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def lines_of(read: Callable[[], bytes]) -> Iterator[bytes]:
    """The complete lines from `read`, until it returns no bytes."""
    return complete_lines(iter(read, b""))


def as_base64(files: Mapping[str, bytes]) -> list[tuple[str, str]]:
    return [(name, base64.b64encode(content).decode()) for name, content in files.items()]
