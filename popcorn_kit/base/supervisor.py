"""A worker's parent: it reports the worker's exit and kills its processes, even if the kit dies.

It writes two lines to its socket, the worker's pid and then its exit status, and kills once the kit
closes that socket. `main` takes `SOCKET COMMAND...`, and also starts the worker.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

from popcorn_kit.base.linux import exit_status, session_members


def supervise(pid: int, kit: int) -> None:
    """Supervise the child `pid` until the kit closes the socket whose descriptor is `kit`."""

    def send(number: int) -> None:
        with contextlib.suppress(OSError):
            os.write(kit, b"%d\n" % number)

    def report_exit() -> None:
        with contextlib.suppress(ChildProcessError):
            send(exit_status(pid))

    send(pid)
    threading.Thread(target=report_exit, daemon=True).start()
    with contextlib.suppress(OSError):
        os.read(kit, 1)
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)  # it may not have its own session yet
    kill_session(pid)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(pid, 0)


def kill_session(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
    # ninja gives each compiler a process group of its own, but they share the session.
    deadline = time.monotonic() + 10
    while (members := session_members(leader)) and time.monotonic() < deadline:
        for pid in members:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)


def main() -> None:
    socket, command = int(sys.argv[1]), sys.argv[2:]
    os.set_inheritable(socket, False)
    # Not os.posix_spawn: conda-forge's Python lacks its setsid.
    worker = subprocess.Popen(command, close_fds=False, start_new_session=True)
    supervise(worker.pid, socket)
