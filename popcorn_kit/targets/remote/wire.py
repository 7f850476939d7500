"""The lines that the kit and its agent on another machine exchange."""

import base64
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from popcorn_kit.base.codec import Codec
from popcorn_kit.base.cuda import machine
from popcorn_kit.base.lines import whole_lines

# The kit's side says something this often. After a longer silence the link counts as dropped.
PING_SECONDS, SILENCE_SECONDS = 10, 60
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
    """What a worker has sent since it was last asked, and how it was lost after that."""

    lines: tuple[str, ...]
    loss: tuple[str, int | None, str] | None = None
    printed: str | None = None  # None if there is nothing new


_CODEC = Codec(vars(machine), globals())


def to_line(message: Call | Answer) -> bytes:
    return _CODEC.dumps(message).encode() + b"\n"


def from_line(line: bytes) -> object:
    """None for the remains of a line whose writer or earlier reader was killed."""
    try:
        return _CODEC.loads(line)
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def lines_of(read: Callable[[], bytes]) -> Iterator[bytes]:
    """Until `read` gives nothing."""
    return whole_lines(iter(read, b""))


def as_texts(files: Mapping[str, bytes]) -> list[tuple[str, str]]:
    return [(name, base64.b64encode(content).decode()) for name, content in files.items()]
