"""What a worker prints, kept within bounds."""

_KEEP_BYTES = 8192


class Output:
    """Keeps the start and the end."""

    def __init__(self) -> None:
        self.size = 0
        self._head = self._tail = b""

    def add(self, chunk: bytes) -> None:
        room = _KEEP_BYTES - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:])[-_KEEP_BYTES:]
        self.size += len(chunk)

    @property
    def text(self) -> str:
        dropped = self.size - len(self._head) - len(self._tail)
        gap = f"\n[{dropped:,} bytes left out]\n".encode() if dropped else b""
        return (self._head + gap + self._tail).decode(errors="replace")
