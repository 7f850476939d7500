"""The keepalive process: it holds an agent's pipes open, and lends them to one command at a time.

A caller on its socket sends DESCRIBE, STOP, or BORROW and its linger time. A borrower closes its
socket when done. This process ends when the agent does, or after the linger time without a
borrower, and the agent ends with it. It runs without the kit, as `keepalive.py SETTINGS_AS_JSON`.
"""

import contextlib
import json
import os
import select
import socket
import sys
import time
from pathlib import Path
from typing import Any

BORROW, DESCRIBE, STOP = b"b", b"d", b"s"
LINGER_DIGITS = 6
_CALLER_SECONDS, _END_SECONDS = 2, 10


class _Keeper:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings, self._linger = settings, settings["linger"]
        self._listener = socket.socket(fileno=settings["listener"])
        self._borrower: socket.socket | None = socket.socket(fileno=settings["borrower"])
        self._reader, self._writer, _ = self._pipes = settings["pipes"]
        self._idle_since = time.monotonic()
        self._stoppers: list[socket.socket] = []  # their sockets close when this process ends

    def run(self) -> None:
        try:
            with contextlib.suppress(BrokenPipeError, EOFError):
                while self._borrower or self._seconds_left > 0:
                    self._serve_once()
        finally:
            Path(self._listener.getsockname()).unlink(missing_ok=True)
        os.close(self._writer)
        while select.select([self._reader], [], [], _END_SECONDS)[0] and os.read(
            self._reader, 4096
        ):
            pass

    @property
    def _seconds_left(self) -> float:
        return max(float(self._idle_since + self._linger - time.monotonic()), 0)

    def _serve_once(self) -> None:
        watched = self._borrower or self._reader  # the agent's answers are for the borrower
        wait = self._settings["ping"]
        wait = wait if self._borrower else min(wait, self._seconds_left)
        ready, _, _ = select.select([watched, self._listener], [], [], wait)
        if self._borrower and watched in ready:
            self._take_back(self._borrower)
        elif watched in ready:
            if not os.read(self._reader, 1 << 16):
                raise EOFError
        elif ready:
            with contextlib.suppress(OSError):
                self._answer(self._listener.accept()[0])
        elif not self._borrower:
            os.write(self._writer, b"\n")  # a ping, so that the agent does not exit

    def _take_back(self, borrower: socket.socket) -> None:
        with contextlib.suppress(OSError):
            if borrower.recv(1) == STOP:
                self._linger = 0
                self._stoppers.append(borrower)
        self._borrower, self._idle_since = None, time.monotonic()
        # The first newline ends any line that a killed borrower left unfinished.
        os.write(self._writer, f"\n{self._settings['release']}\n".encode())

    def _answer(self, caller: socket.socket) -> None:
        caller.settimeout(_CALLER_SECONDS)
        request = caller.recv(1)
        if request == BORROW and not self._borrower:
            self._linger = int(caller.recv(LINGER_DIGITS))
            socket.send_fds(caller, [b"."], self._pipes)
            self._borrower = caller
            return
        if request in (DESCRIBE, STOP):
            left = None if self._borrower else round(self._seconds_left)
            facts = {"target": self._settings["target"], "pid": os.getpid(), "seconds_left": left}
            caller.sendall(json.dumps(facts).encode())
        if request == STOP:
            self._linger = 0
        if request == STOP and not self._borrower:
            self._stoppers.append(caller)
        else:
            caller.close()


if __name__ == "__main__":
    _Keeper(json.loads(sys.argv[1])).run()
