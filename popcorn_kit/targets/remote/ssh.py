"""A machine reached by the system's ssh, over a connection that outlasts the command."""

import contextlib
import hashlib
import itertools
import os
import re
import secrets
import select
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from popcorn_kit.base.paths import cache_folder
from popcorn_kit.errors import KitError
from popcorn_kit.targets.addresses import Ssh
from popcorn_kit.targets.remote import keepalive, wire
from popcorn_kit.targets.remote.deploy import STARTER, Pipe, kit_archive, start_agent

_ANSWER_SECONDS = 3
_SSH_OPTIONS = (
    *("ConnectTimeout=20", "ServerAliveInterval=15", "ServerAliveCountMax=3"),
    # A host's ssh config may be meant for interactive logins, with a command and forwarded ports.
    *("RemoteCommand=none", "ClearAllForwardings=yes"),
)
# ssh must ignore Ctrl-C, since the kit still needs the connection to clean up.
_WITHOUT_SIGINT = ("sh", "-c", 'trap "" INT; exec "$@"', "sh")


class _SshPipe:
    def __init__(self, reader: int, writer: int, errors: int) -> None:
        self.descriptors = reader, writer, errors
        # A socket to the keepalive process, which counts the pipe as in use until it closes.
        self.control: socket.socket | None = None
        self._why_ended = ""

    def read(self) -> bytes:
        return os.read(self.descriptors[0], 1 << 16)

    def write(self, data: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):  # the next read reports the end
            view = memoryview(data)
            while view:
                view = view[os.write(self.descriptors[1], view) :]

    def close(self) -> None:
        self.why_ended()  # saves ssh's last errors while their file is still open
        descriptors, self.descriptors = self.descriptors, (-1, -1, -1)
        for descriptor in descriptors:
            os.close(descriptor)
        if self.control:
            self.control.close()

    def why_ended(self) -> str:
        if (errors := self.descriptors[2]) >= 0:
            tail = os.pread(errors, 4096, max(0, os.fstat(errors).st_size - 4096))
            message = " ".join(" ".join(tail.decode(errors="replace").splitlines()[-3:]).split())
            is_missing = re.search(r"not found|No such file|Unknown command", message)
            hint = "Name its Python, as in ssh://host/~/venv/bin/python." if is_missing else ""
            self._why_ended = f"{message} {hint or 'Try it with plain ssh.'}".strip()
        return self._why_ended


def open_pipe(address: Ssh) -> Pipe:
    """A pipe to the agent: the one kept alive from an earlier command, or else a new one."""
    seconds, path = _keepalive_seconds(), _socket_path(address)
    if seconds and (pipe := _kept_alive_pipe(path)):
        if _is_usable(pipe):
            return pipe
        _stop_keepalive(pipe)
    pipe = _start_ssh(address)
    if seconds:
        pipe.control = _start_keepalive(pipe, path, seconds)
    return pipe


def end_kept_alive(address: Ssh) -> None:
    if pipe := _kept_alive_pipe(_socket_path(address)):
        _stop_keepalive(pipe)


def _ssh_command(address: Ssh) -> list[str]:
    if not shutil.which("ssh"):
        raise KitError("There is no ssh here. Install OpenSSH's client.")
    flags = ["-T", *(f"-o{option}" for option in _SSH_OPTIONS)]
    flags += ["-l", address.user] if address.user else []
    flags += ["-p", str(address.port)] if address.port else []
    return ["ssh", *flags, "--", address.host]


def _start_ssh(address: Ssh) -> _SshPipe:
    starter = f"exec {address.quoted_python} -c {shlex.quote(STARTER)}"
    command = [*_WITHOUT_SIGINT, *_ssh_command(address), starter]
    (reader, stdout), (stdin, writer) = os.pipe(), os.pipe()
    with tempfile.TemporaryFile() as errors:
        # ssh keeps the controlling terminal, where it asks about host keys and for passwords.
        process = subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=errors)
        pipe = _SshPipe(reader, writer, os.dup(errors.fileno()))
    os.close(stdin)
    os.close(stdout)
    try:
        start_agent(pipe, address.host)
    except BaseException:
        process.terminate()
        process.wait()
        pipe.close()
        raise
    return pipe


def _kept_alive_pipe(path: Path) -> _SshPipe | None:
    """The pipe from the keepalive process at `path`, or None if there is none or it is in use."""
    control = socket.socket(socket.AF_UNIX)
    control.settimeout(2)
    try:
        control.connect(str(path))
        _, descriptors, _, _ = socket.recv_fds(control, 1, 3)
    except OSError as error:
        descriptors = []
        if isinstance(error, ConnectionRefusedError):  # the keepalive process was killed
            path.unlink(missing_ok=True)
    if not descriptors:
        control.close()
        return None
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    pipe = _SshPipe(*descriptors)
    pipe.control = control
    return pipe


def _is_usable(pipe: _SshPipe) -> bool:
    """Whether the agent answers and has its code. A laptop may have slept or changed networks."""
    call = wire.Call(secrets.token_hex(4), "has_code", ())
    pipe.write(wire.to_line(call))

    def read() -> bytes:
        readable, _, _ = select.select(pipe.descriptors[:1], [], [], _ANSWER_SECONDS)
        return pipe.read() if readable else b""

    answers = map(wire.from_line, wire.lines_of(read))
    own = (each for each in answers if isinstance(each, wire.Answer) and each.id == call.id)
    return any(each.value for each in itertools.islice(own, 1))


def _stop_keepalive(pipe: _SshPipe) -> None:
    assert pipe.control
    with contextlib.suppress(OSError):
        pipe.control.send(b".")
        pipe.control.recv(1)  # returns once it has removed its socket file
    pipe.close()


def _start_keepalive(pipe: _SshPipe, path: Path, seconds: int) -> socket.socket | None:
    """Start a keepalive process and return a socket to it, or None if one exists already."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(str(path))
        except OSError:
            return None
        listener.listen()
        ours, theirs = socket.socketpair()
        with theirs:
            passed = (listener.fileno(), theirs.fileno(), *pipe.descriptors)
            numbers = map(str, (seconds, wire.PING_SECONDS, *passed))
            subprocess.Popen(
                [sys.executable, "-I", "-S", keepalive.__file__, wire.RELEASE, *numbers],
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=passed,
                start_new_session=True,
            )
    return ours


def _socket_path(address: Ssh) -> Path:
    """The keepalive process's socket. It must be private, since whoever opens it gets a login."""
    # The cache's path may be too long for a socket.
    folder = Path(tempfile.gettempdir(), f"popcorn-kit-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    if (status := folder.lstat()).st_uid != os.getuid() or status.st_mode & 0o77:
        raise KitError(
            f"{folder} is owned by another user or open to others. "
            "Remove it, or set TMPDIR to another folder."
        )
    # Hash ssh's resolved config too, since the same name may lead to another machine by now.
    program, *arguments = _ssh_command(address)
    config = subprocess.run(
        [program, "-G", *arguments], stdin=subprocess.DEVNULL, capture_output=True
    )
    identity = os.fsencode(repr((address, config.stdout, kit_archive()[0], cache_folder())))
    return folder / hashlib.sha256(identity).hexdigest()[:16]


def _keepalive_seconds() -> int:
    seconds = os.environ.get("POPCORN_KIT_LINGER_S") or "600"
    if not re.fullmatch(r"[0-9]{1,6}", seconds.strip()):
        raise KitError(f"POPCORN_KIT_LINGER_S must be a whole number, not {seconds!r}.")
    return int(seconds)
