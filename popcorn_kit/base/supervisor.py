"""A worker's parent, which reports its end and kills all that it started, even if the kit dies.

It writes two lines to its socket, the worker's pid and then its status, and waits for the kit to
close that socket. As a program it starts the worker itself: `keeper.py SOCKET COMMAND...`.
"""

import contextlib
import os
import signal
import sys
import threading
import time
from pathlib import Path


def keep(pid: int, kit: int) -> None:
    def tell(number: int) -> None:
        with contextlib.suppress(OSError):
            os.write(kit, b"%d\n" % number)

    def report_end() -> None:
        # The zombie stays, so that its pid cannot pass to a stranger before the kill.
        with contextlib.suppress(ChildProcessError):
            if end := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT):
                tell(end.si_status if end.si_code == os.CLD_EXITED else -end.si_status)

    tell(pid)
    threading.Thread(target=report_end, daemon=True).start()
    with contextlib.suppress(OSError):
        os.read(kit, 1)
    os.kill(pid, signal.SIGKILL)  # it may not have its own session yet
    kill_session(pid)
    os.waitpid(pid, 0)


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
    socket, command = int(sys.argv[1]), sys.argv[2:]
    os.set_inheritable(socket, False)
    keep(os.posix_spawnp(command[0], command, os.environ, setsid=True), socket)
