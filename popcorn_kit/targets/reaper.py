"""Kills a worker and all that it started, even if the kit itself is killed first.

As a program it waits for its standard input to close, which happens when the kit ends.
"""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path


def kill_session(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
    # ninja gives each compiler a process group of its own, but they share the session.
    deadline = time.monotonic() + 10
    while (members := _members(leader)) and time.monotonic() < deadline:
        for pid in members:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)


def _members(session: int) -> list[int]:
    members = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getsid(int(entry.name)) == session:
                state = (entry / "stat").read_bytes().rpartition(b") ")[2][:1]
                members += [] if state == b"Z" else [int(entry.name)]
    return members


if __name__ == "__main__":
    sys.stdin.buffer.read()
    kill_session(int(sys.argv[1]))
