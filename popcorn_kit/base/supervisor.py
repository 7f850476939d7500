"""A worker's parent: it reports the worker's exit and kills its processes, even if the kit dies.

It writes two lines to its socket, the worker's pid and then its exit status, and kills once the kit
closes that socket. Run as `supervisor.py SOCKET COMMAND...`, it also starts the worker.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path


def supervise(pid: int, kit: int) -> None:
    """Supervise the child `pid` until the kit closes the socket whose descriptor is `kit`."""

    def send(number: int) -> None:
        with contextlib.suppress(OSError):
            os.write(kit, b"%d\n" % number)

    def report_exit() -> None:
        # WNOWAIT leaves a zombie, so that no other process can reuse the pid before the kill.
        with contextlib.suppress(ChildProcessError):
            if end := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT):
                send(end.si_status if end.si_code == os.CLD_EXITED else -end.si_status)

    send(pid)
    threading.Thread(target=report_exit, daemon=True).start()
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
    while (members := _live_members(leader)) and time.monotonic() < deadline:
        for pid in members:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)


def _live_members(session: int) -> list[int]:
    members = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getsid(int(entry.name)) == session:
                state = (entry / "stat").read_bytes().rpartition(b") ")[2][:1]
                if state != b"Z":
                    members.append(int(entry.name))
    return members


if __name__ == "__main__":
    socket, command = int(sys.argv[1]), sys.argv[2:]
    os.set_inheritable(socket, False)
    # Not os.posix_spawn: conda-forge's Python lacks its setsid.
    worker = subprocess.Popen(command, close_fds=False, start_new_session=True)
    supervise(worker.pid, socket)
