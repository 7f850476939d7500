"""The keeper of an ssh connection between commands. It lends the pipes to one command at a time.

It ends when ssh does, when it is told to, or when nobody has come for a while. ssh ends with it.
As a program: `lingering.py RELEASE SECONDS PING_SECONDS LISTENER LEASE READER WRITER ERRORS`.
"""

import contextlib
import os
import select
import socket
import sys
import time
from pathlib import Path


def keep(release: bytes, seconds: int, ping: int, listening: int, first: int, *pipes: int) -> None:
    listener = socket.socket(fileno=listening)
    lease: socket.socket | None = socket.socket(fileno=first)
    reader, writer, _ = pipes
    idle_since = time.monotonic()
    try:
        while lease or time.monotonic() < idle_since + seconds:
            events = select.poll()
            events.register(reader, select.POLLHUP)  # what comes through it is the borrower's
            for each in filter(None, (listener, lease)):
                events.register(each, select.POLLIN)
            ready = dict(events.poll(1000 * min(ping, seconds)))
            if reader in ready:
                return
            if lease and lease.fileno() in ready:
                with contextlib.suppress(OSError):
                    if lease.recv(1):  # the borrower has no more use for this connection
                        return
                lease.close()
                lease, idle_since = None, time.monotonic()
                os.write(writer, b"\n%s\n" % release)  # it may have died in the middle of a line
            if listening in ready:
                lease = _lent(listener.accept()[0], lease, pipes)
            elif lease is None:
                os.write(writer, b"\n")
    finally:
        Path(listener.getsockname()).unlink(missing_ok=True)


def _lent(
    caller: socket.socket, lease: socket.socket | None, pipes: tuple[int, ...]
) -> socket.socket:
    """A second caller is turned away, and makes a connection of its own."""
    if lease:
        caller.close()
        return lease
    with contextlib.suppress(OSError):
        socket.send_fds(caller, [b"."], pipes)
    return caller


if __name__ == "__main__":
    keep(sys.argv[1].encode(), *map(int, sys.argv[2:]))
