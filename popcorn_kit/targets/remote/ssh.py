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
_SETTINGS = (
    *("ConnectTimeout=20", "ServerAliveInterval=15", "ServerAliveCountMax=3"),
    # A host's entry may be written for a login, with a command and forwarded ports.
    *("RemoteCommand=none", "ClearAllForwardings=yes"),
)
# Ctrl-C is for the kit, which still needs the connection to clean up.
_WITHOUT_SIGINT = ("sh", "-c", 'trap "" INT; exec "$@"', "sh")


class _SshPipe:
    def __init__(self, reader: int, writer: int, errors: int) -> None:
        self.descriptors = reader, writer, errors
        self.lease: socket.socket | None = None  # the keeper lends the pipe until this closes
        self._last_words = ""

    def read(self) -> bytes:
        return os.read(self.descriptors[0], 1 << 16)

    def write(self, data: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):  # reading says how it has ended
            view = memoryview(data)
            while view:
                view = view[os.write(self.descriptors[1], view) :]

    def close(self) -> None:
        self.last_words()
        descriptors, self.descriptors = self.descriptors, (-1, -1, -1)
        for descriptor in descriptors:
            os.close(descriptor)
        if self.lease:
            self.lease.close()

    def last_words(self) -> str:
        if (errors := self.descriptors[2]) >= 0:
            tail = os.pread(errors, 4096, max(0, os.fstat(errors).st_size - 4096))
            words = " ".join(" ".join(tail.decode(errors="replace").splitlines()[-3:]).split())
            is_missing = re.search(r"not found|No such file|Unknown command", words)
            hint = "Name its Python, as in ssh://host/~/venv/bin/python." if is_missing else ""
            self._last_words = f"{words} {hint or 'Try it with plain ssh.'}".strip()
        return self._last_words


def dial(address: Ssh) -> Pipe:
    """The connection that an earlier command has left, or else a new one."""
    seconds, path = _linger_seconds(), _socket_path(address)
    if seconds and (pipe := _borrowed(path)):
        if _answers(pipe):
            return pipe
        _dismiss_keeper(pipe)
    pipe = _connected(address)
    if seconds:
        pipe.lease = _hand_to_keeper(pipe, path, seconds)
    return pipe


def forget(address: Ssh) -> None:
    if pipe := _borrowed(_socket_path(address)):
        _dismiss_keeper(pipe)


def _command(address: Ssh) -> list[str]:
    if not shutil.which("ssh"):
        raise KitError("There is no ssh here. Install OpenSSH's client.")
    settings = ["-T", *(f"-o{setting}" for setting in _SETTINGS)]
    settings += ["-l", address.user] if address.user else []
    settings += ["-p", str(address.port)] if address.port else []
    return ["ssh", *settings, "--", address.host]


def _connected(address: Ssh) -> _SshPipe:
    starter = f"exec {address.quoted_python} -c {shlex.quote(STARTER)}"
    command = [*_WITHOUT_SIGINT, *_command(address), starter]
    (reader, stdout), (stdin, writer) = os.pipe(), os.pipe()
    with tempfile.TemporaryFile() as errors:
        # It keeps the terminal, on which ssh asks about host keys and for passwords.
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


def _borrowed(path: Path) -> _SshPipe | None:
    lease = socket.socket(socket.AF_UNIX)
    lease.settimeout(2)
    try:
        lease.connect(str(path))
        _, descriptors, _, _ = socket.recv_fds(lease, 1, 3)
    except OSError as error:
        descriptors = []
        if isinstance(error, ConnectionRefusedError):  # its keeper was killed
            path.unlink(missing_ok=True)
    if not descriptors:
        lease.close()
        return None
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    pipe = _SshPipe(*descriptors)
    pipe.lease = lease
    return pipe


def _answers(pipe: _SshPipe) -> bool:
    """A laptop may have slept, or changed its network, since the last command."""
    call = wire.Call(secrets.token_hex(4), "is_whole", ())
    pipe.write(wire.to_line(call))

    def read() -> bytes:
        return (
            pipe.read() if select.select(pipe.descriptors[:1], [], [], _ANSWER_SECONDS)[0] else b""
        )

    answers = map(wire.from_line, wire.lines_of(read))
    own = (each for each in answers if isinstance(each, wire.Answer) and each.id == call.id)
    return any(each.value for each in itertools.islice(own, 1))


def _dismiss_keeper(pipe: _SshPipe) -> None:
    assert pipe.lease
    with contextlib.suppress(OSError):
        pipe.lease.send(b".")
        pipe.lease.recv(1)  # it has then made way for another
    pipe.close()


def _hand_to_keeper(pipe: _SshPipe, path: Path, seconds: int) -> socket.socket | None:
    """None if there is a keeper already, whose connection another command is using."""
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
    """Not in the cache, whose path may be too long for a socket. Whoever opens it gets a login."""
    folder = Path(tempfile.gettempdir(), f"popcorn-kit-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    if (status := folder.lstat()).st_uid != os.getuid() or status.st_mode & 0o77:
        raise KitError(f"{folder} is not yours alone. Remove it, or set TMPDIR to another folder.")
    # The same name may lead to another machine by now.
    program, *arguments = _command(address)
    settings = subprocess.run(
        [program, "-G", *arguments], stdin=subprocess.DEVNULL, capture_output=True
    )
    identity = os.fsencode(repr((address, settings.stdout, kit_archive()[0], cache_folder())))
    return folder / hashlib.sha256(identity).hexdigest()[:16]


def _linger_seconds() -> int:
    seconds = os.environ.get("POPCORN_KIT_LINGER_S") or "600"
    if not re.fullmatch(r"[0-9]{1,6}", seconds.strip()):
        raise KitError(f"POPCORN_KIT_LINGER_S must be a whole number, not {seconds!r}.")
    return int(seconds)
