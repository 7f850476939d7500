"""The keepalive process: it holds ssh's pipes open, and passes them to one command at a time.

That command, the client, closes its socket when done, or sends a byte to end this process. It also
ends when ssh does, or after SECONDS without a client. ssh ends with it.
Usage: `keepalive.py RELEASE SECONDS PING_SECONDS LISTENER CLIENT READER WRITER ERRORS`.
"""

import contextlib
import os
import select
import socket
import sys
import time
from pathlib import Path


def keep_alive(
    release: bytes, seconds: int, ping: int, listener_fd: int, client_fd: int, *pipes: int
) -> None:
    listener = socket.socket(fileno=listener_fd)
    client: socket.socket | None = socket.socket(fileno=client_fd)
    reader, writer, _ = pipes
    idle_since = time.monotonic()
    try:
        while client or time.monotonic() < idle_since + seconds:
            events = select.poll()
            events.register(reader, select.POLLHUP)  # not POLLIN: the data is for the client
            for each in filter(None, (listener, client)):
                events.register(each, select.POLLIN)
            ready = dict(events.poll(1000 * min(ping, seconds)))
            if reader in ready:
                return
            if client and client.fileno() in ready:
                with contextlib.suppress(OSError):
                    if client.recv(1):  # the client asks to end the connection
                        return
                client.close()
                client, idle_since = None, time.monotonic()
                # The first newline ends any line that a killed client left unfinished.
                os.write(writer, b"\n%s\n" % release)
            if listener_fd in ready:
                client = _pass_pipes(listener.accept()[0], client, pipes)
            elif client is None:
                os.write(writer, b"\n")  # a ping, so that the agent does not exit
    finally:
        Path(listener.getsockname()).unlink(missing_ok=True)


def _pass_pipes(
    caller: socket.socket, client: socket.socket | None, pipes: tuple[int, ...]
) -> socket.socket:
    """Give `caller` the pipes unless a client has them, and return whichever now does."""
    if client:
        caller.close()  # it will open a connection of its own
        return client
    with contextlib.suppress(OSError):
        socket.send_fds(caller, [b"."], pipes)
    return caller


if __name__ == "__main__":
    keep_alive(sys.argv[1].encode(), *map(int, sys.argv[2:]))
