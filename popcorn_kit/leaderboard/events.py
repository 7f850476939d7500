"""Parsing server-sent events."""

from collections.abc import Iterable, Iterator

from popcorn_kit.base.lines import complete_lines


def events(chunks: Iterable[bytes]) -> Iterator[tuple[str, bytes]]:
    """Yield each event's name and data. An event that the connection cut short is dropped."""
    name, data = b"", []
    for raw_line in complete_lines(chunks):
        line = raw_line.removesuffix(b"\r")
        key, _, value = line.partition(b":")
        if key == b"event":
            name = value.strip()
        elif key == b"data":
            data.append(value.removeprefix(b" "))
        elif not line:
            if data:
                yield name.decode(errors="replace"), b"\n".join(data)
            name, data = b"", []
