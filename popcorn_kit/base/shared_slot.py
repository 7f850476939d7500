"""One message in shared memory. Replacing it takes no system call, and wakes no other process."""

import mmap
import struct
import zlib
from pathlib import Path

_HEADER = struct.Struct("II")  # the message's length and checksum
_BYTES = 256 << 10


class SharedSlot:
    """A file that one process writes and another polls."""

    def __init__(self, path: Path) -> None:
        with path.open("r+b") as file:
            self._memory = mmap.mmap(file.fileno(), 0)

    @classmethod
    def create(cls, path: Path) -> "SharedSlot":
        path.write_bytes(bytes(_BYTES))  # with a sparse file, a full disk would kill the writer
        return cls(path)

    def write(self, message: bytes) -> None:
        record = _HEADER.pack(len(message), zlib.crc32(message)) + message
        self._memory[: len(record)] = record

    def read(self) -> bytes:
        """The latest message. It is empty before the first, and while one is half written."""
        length, checksum = _HEADER.unpack_from(self._memory)
        message = self._memory[_HEADER.size : _HEADER.size + length]
        return message if zlib.crc32(message) == checksum else b""

    def close(self) -> None:
        self._memory.close()
