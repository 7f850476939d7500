"""Splitting a stream of byte chunks into lines."""

from collections.abc import Iterable, Iterator


def complete_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield each complete line, in linear time, since one line can be many megabytes long."""
    partial: list[bytes] = []
    for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*partial, end])
            partial.clear()
        partial.append(rest)
