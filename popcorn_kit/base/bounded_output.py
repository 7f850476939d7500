"""Capturing a process's output in bounded memory."""


class BoundedOutput:
    """A buffer that keeps only the first and the last `keep_bytes` of a stream."""

    def __init__(self, keep_bytes: int = 8192) -> None:
        self.size = 0  # of the whole stream, including what was dropped
        self._keep_bytes = keep_bytes
        self._head = self._tail = b""

    def add(self, chunk: bytes) -> None:
        room = self._keep_bytes - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:])[-self._keep_bytes :]
        self.size += len(chunk)

    @property
    def text(self) -> str:
        dropped = self.size - len(self._head) - len(self._tail)
        gap = f"\n[{dropped:,} bytes left out]\n".encode() if dropped else b""
        return (self._head + gap + self._tail).decode(errors="replace")
