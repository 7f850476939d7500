"""Server-sent events."""

from collections.abc import Iterable, Iterator


def events(pieces: Iterable[bytes]) -> Iterator[tuple[str, bytes]]:
    """Each whole event's name and data. One that the connection cut short is left out."""
    name, data = b"", []
    for line in _lines(pieces):
        key, _, value = line.partition(b":")
        if key == b"event":
            name = value.strip()
        elif key == b"data":
            data.append(value.removeprefix(b" "))
        elif not line:
            if data:
                yield name.decode(errors="replace"), b"\n".join(data)
            name, data = b"", []


def _lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """In linear time, since a profile is one line of many megabytes."""
    begun: list[bytes] = []
    for piece in pieces:
        *ends, rest = piece.split(b"\n")
        for end in ends:
            yield b"".join([*begun, end]).removesuffix(b"\r")
            begun.clear()
        begun.append(rest)
