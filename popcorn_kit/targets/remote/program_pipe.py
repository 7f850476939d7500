"""A pipe to the agent through a program that carries standard input and output, such as ssh."""

import contextlib
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass

from popcorn_kit.base.linux import with_descendants
from popcorn_kit.errors import KitError
from popcorn_kit.model.progress import MayPrompt, Queued
from popcorn_kit.targets.remote.deploy import PROMPT, start_agent

_POLL_SECONDS, _REMIND_SECONDS, _END_SECONDS = 1, 15, 5
_NO_PYTHON = re.compile(r"not found|No such file|Unknown command")
# The program must ignore Ctrl-C, since the kit still needs the connection to clean up.
# It also outlasts the terminal, until its keepalive process ends.
_WITHOUT_SIGINT = ("sh", "-c", 'trap "" INT HUP; exec "$@"', "sh")


@dataclass(frozen=True)
class Route:
    """How to start and reach one agent."""

    target: str  # as for --on
    name: str  # for messages
    command: tuple[str, ...]  # starts a Python that reads boot.py, or else the agent itself
    linger_seconds: int
    identity: Callable[[], object]  # a kept agent is reused only while this is unchanged
    advice: str = ""  # for when the command has ended
    python_advice: str = ""  # for when it finds no usable Python
    other_python: str = ""  # see boot.py
    local_environment: dict[str, str] | None = None  # only for this machine's own agent
    is_billed: bool = False


class ProgramPipe:
    def __init__(self, route: Route, reader: int, writer: int, errors: int) -> None:
        self._route, self.descriptors = route, (reader, writer, errors)
        # A socket to the keepalive process, which counts the pipe as in use until it closes.
        self.control: socket.socket | None = None
        self.while_waiting: Callable[[], None] | None = None
        self._stderr_tail: list[str] = []

    @property
    def is_open(self) -> bool:
        return self.descriptors[0] >= 0

    def read(self) -> bytes:
        self._wait([self.descriptors[0]], [])
        return os.read(self.descriptors[0], 1 << 16)

    def write(self, data: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):  # the next read reports the end
            view = memoryview(data)
            while view:
                self._wait([], [self.descriptors[1]])
                size = select.PIPE_BUF if self.while_waiting else len(view)
                view = view[os.write(self.descriptors[1], view[:size]) :]

    def close(self) -> None:
        self.stderr_tail()  # read it while its file is still open
        descriptors, self.descriptors = self.descriptors, (-1, -1, -1)
        for descriptor in descriptors:
            os.close(descriptor)
        if self.control:
            self.control.close()

    def stderr_tail(self) -> list[str]:
        """The last lines of the program's stderr."""
        if (errors := self.descriptors[2]) >= 0:
            tail = os.pread(errors, 4096, max(0, os.fstat(errors).st_size - 4096))
            lines = tail.decode(errors="replace").replace(PROMPT, "").splitlines()
            self._stderr_tail = [" ".join(line.split()) for line in lines if line.strip()][-3:]
        return self._stderr_tail

    def why_ended(self) -> str:
        words, route = " ".join(self.stderr_tail()), self._route
        advice = route.python_advice if _NO_PYTHON.search(words) else ""
        return f"{words} {advice or route.advice}".strip()

    def _wait(self, readers: list[int], writers: list[int]) -> None:
        while self.while_waiting and not any(select.select(readers, writers, [], _POLL_SECONDS)):
            self.while_waiting()


def start_pipe(route: Route, progress: Callable[[str], None]) -> ProgramPipe:
    """Run the route's command, and return once the agent behind it can take calls."""
    if not shutil.which(route.command[0]):
        raise KitError(f"There is no program {route.command[0]} here. Install it, or check --on.")
    is_local = route.local_environment is not None
    (reader, stdout), (stdin, writer) = os.pipe(), os.pipe()
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            route.command if is_local else [*_WITHOUT_SIGINT, *route.command],
            stdin=stdin,
            stdout=stdout,
            stderr=errors,
            env=route.local_environment,
            cwd="/" if is_local else None,
            start_new_session=is_local,  # others keep the terminal, to ask there for a password
        )
        pipe = ProgramPipe(route, reader, writer, os.dup(errors.fileno()))
    os.close(stdin)
    os.close(stdout)
    if is_local:
        return pipe
    progress(MayPrompt(f"connecting to {route.name}"))
    pipe.while_waiting = _wait_reporter(pipe, route.name, progress)
    try:
        start_agent(pipe, route.name, route.python_advice, route.other_python)
    except BaseException:
        pipe.close()
        for pid in with_descendants(process.pid):  # srun then leaves its queue
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_END_SECONDS)
        process.kill()
        raise
    pipe.while_waiting = None
    progress(f"starting on {route.name}")
    return pipe


def _wait_reporter(
    pipe: ProgramPipe, name: str, progress: Callable[[str], None]
) -> Callable[[], None]:
    """A function that reports each new line on the program's stderr, or else a reminder."""
    started = shown_at = time.monotonic()
    shown: list[str] = []

    def report() -> None:
        nonlocal shown, shown_at
        said, now = pipe.stderr_tail()[-1:], time.monotonic()
        if said != shown or now > shown_at + _REMIND_SECONDS:
            progress(Queued(": ".join([f"waiting for {name}, {now - started:.0f} s", *said])))
            shown, shown_at = said, now

    return report
