"""What a process prints, kept within bounds."""


class BoundedOutput:
    """Keeps the start and the end."""

    def __init__(self, keep_bytes: int = 8192) -> None:
        self.size, self._keep_bytes = 0, keep_bytes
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
