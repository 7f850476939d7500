"""Agents that outlast a command: finding, keeping, listing and stopping them."""

import contextlib
import hashlib
import itertools
import json
import os
import re
import secrets
import select
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from popcorn_kit.errors import KitError
from popcorn_kit.targets.remote import keepalive, wire
from popcorn_kit.targets.remote.program_pipe import ProgramPipe, Route, start_pipe

_ANSWER_SECONDS, _STOP_SECONDS = 3, 15
_LOCAL_AGENTS = 4  # for concurrent commands. A target gets one, since an idle agent may hold a GPU.
_billed: dict[str, tuple[Route, ProgramPipe]] = {}  # by target


@dataclass(frozen=True)
class KeptAgent:
    target: str
    pid: int  # of its keepalive process
    seconds_left: int | None  # None while a command uses it


def linger_seconds(default: int) -> int:
    seconds = os.environ.get("POPCORN_KIT_LINGER_S") or str(default)
    if not re.fullmatch(r"[0-9]{1,6}", seconds.strip()):
        raise KitError(f"POPCORN_KIT_LINGER_S must be a whole number, not {seconds!r}.")
    return int(seconds)


def open_pipe(route: Route, progress: Callable[[str], None]) -> ProgramPipe:
    """A pipe to the agent: one kept alive from an earlier command, or else a new one."""
    paths = _socket_paths(route) if route.linger_seconds else []
    pipe = next(_usable_pipes(route, paths), None)
    if pipe is None:
        if route.local_environment is None:
            _stop_idle(route.target)
        pipe = start_pipe(route, progress)
        pipe.control = next(filter(None, (_keep(pipe, route, path) for path in paths)), None)
    if route.is_billed and pipe.control:
        _billed[route.target] = route, pipe
    return pipe


def end_kept_alive(route: Route) -> None:
    for path in _socket_paths(route):
        _ask(path, keepalive.STOP)


def left_running() -> list[Route]:
    """The billed machines that this command has used, and that will outlast it."""
    return [route for route, pipe in _billed.values() if pipe.is_open]


def kept_agents(stop: bool = False) -> list[KeptAgent]:
    """This user's agents. With `stop`, idle ones end now, and the others after their command."""
    request = keepalive.STOP if stop else keepalive.DESCRIBE
    return list(filter(None, (_ask(path, request) for path in sorted(socket_folder().iterdir()))))


def socket_folder() -> Path:
    """The agents' socket folder. It must be private: a connection can run code as this user."""
    # The cache's path may be too long for a socket.
    folder = Path(tempfile.gettempdir(), f"popcorn-kit-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    if (status := folder.lstat()).st_uid != os.getuid() or status.st_mode & 0o77:
        raise KitError(
            f"{folder} is owned by another user or open to others. "
            "Remove it, or set TMPDIR to another folder."
        )
    return folder


def _stop_idle(target: str) -> None:
    """Stop the target's agents that cannot be reused. They may hold its only GPU, or cost money."""
    for path in socket_folder().iterdir():
        agent = _ask(path, keepalive.DESCRIBE)
        if agent and agent.target == target and agent.seconds_left is not None:
            _ask(path, keepalive.STOP)


def _socket_paths(route: Route) -> list[Path]:
    name = hashlib.sha256(os.fsencode(repr((route.command, route.identity())))).hexdigest()[:16]
    count = 1 if route.local_environment is None else _LOCAL_AGENTS
    return [socket_folder() / f"{name}-{number}" for number in range(count)]


def _call(path: Path, request: bytes) -> socket.socket | None:
    control = socket.socket(socket.AF_UNIX)
    control.settimeout(_STOP_SECONDS)
    try:
        control.connect(str(path))
        control.sendall(request)
    except OSError as error:
        control.close()
        if isinstance(error, ConnectionRefusedError):  # the keepalive process was killed
            path.unlink(missing_ok=True)
        return None
    return control


def _ask(path: Path, request: bytes) -> KeptAgent | None:
    if control := _call(path, request):
        with control, control.makefile("rb") as answer, contextlib.suppress(OSError, ValueError):
            return KeptAgent(**json.load(answer))
    return None


def _usable_pipes(route: Route, paths: list[Path]) -> Iterator[ProgramPipe]:
    request = keepalive.BORROW + b"%*d" % (keepalive.LINGER_DIGITS, route.linger_seconds)
    for control in filter(None, (_call(path, request) for path in paths)):
        descriptors: list[int] = []
        with contextlib.suppress(OSError):
            control.settimeout(_ANSWER_SECONDS)
            _, descriptors, _, _ = socket.recv_fds(control, 1, 3)
        if not descriptors:  # another command has them
            control.close()
            continue
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        pipe = ProgramPipe(route, *descriptors)
        if _is_usable(pipe):
            pipe.control = control
            yield pipe
            return
        pipe.close()
        with control, contextlib.suppress(OSError):
            control.sendall(keepalive.STOP)
            control.recv(1)  # returns once its socket's name is free


def _is_usable(pipe: ProgramPipe) -> bool:
    """Whether the agent answers and is current. A laptop may have slept or changed networks."""
    call = wire.Call(secrets.token_hex(4), "is_current", ())
    pipe.write(wire.to_line(call))

    def read() -> bytes:
        readable, _, _ = select.select(pipe.descriptors[:1], [], [], _ANSWER_SECONDS)
        return pipe.read() if readable else b""

    answers = map(wire.from_line, wire.lines_of(read))
    own = (each for each in answers if isinstance(each, wire.Answer) and each.id == call.id)
    return any(each.value for each in itertools.islice(own, 1))


def _keep(pipe: ProgramPipe, route: Route, path: Path) -> socket.socket | None:
    """Start a keepalive process and return a socket to it, or None if `path` has one already."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(str(path))
        except OSError:
            return None
        listener.listen()
        path.chmod(0o600)
        ours, theirs = socket.socketpair()
        with theirs:
            settings = {"target": route.target, "linger": route.linger_seconds}
            settings |= {"ping": wire.PING_SECONDS, "release": wire.RELEASE.decode()}
            settings |= {"listener": listener.fileno(), "borrower": theirs.fileno()}
            settings |= {"pipes": pipe.descriptors}
            subprocess.Popen(
                [sys.executable, "-I", "-S", keepalive.__file__, json.dumps(settings)],
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=(listener.fileno(), theirs.fileno(), *pipe.descriptors),
                start_new_session=True,
            )
    return ours
