"""A real sshd on loopback, and a real Ray cluster in a network that has nothing else."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from tests.support.kit import is_alive, wait_for

SSHD = shutil.which("sshd", path=f"/usr/sbin:{os.environ['PATH']}")
# torch, and what it cannot be imported or used without. Not filelock, which the kit must bring.
_TORCHS = "torch torchgen functorch typing_extensions sympy mpmath networkx nvidia cuda"
_LOOPBACK_UP = """
import fcntl, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH14x", b"lo", 0x41))
print(*(name for _, name in socket.if_nameindex()), flush=True)
sys.stdin.read()
"""


def bare_python(folder, with_torch=True):
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    for spec in filter(None, map(find_spec, _TORCHS.split() * with_torch)):
        path = Path(next(iter(spec.submodule_search_locations or [spec.origin])))
        (packages / path.name).symlink_to(path)
    return folder / "bin" / "python"


def processes_with(variable):
    """Those whose environment has NAME=value."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if variable.encode() in (entry / "environ").read_bytes().split(b"\0"):
                found += [int(entry.name)] * is_alive(entry.name)
    return found


def commands_with(variable):
    """Their command lines. A process may end at any moment."""
    found = []
    for pid in processes_with(variable):
        with suppress(OSError):
            found.append(Path(f"/proc/{pid}/cmdline").read_bytes())
    return found


class Sshd:
    """`bin` holds an ssh that reads this server's configuration in place of the user's."""

    def __init__(self, folder):
        self.folder, self.bin, self.user = folder, folder / "bin", getpass.getuser()
        self.python = bare_python(folder / "its python")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        for key in ("host", "user"):
            subprocess.run(
                ["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True
            )
        (folder / "tmp").mkdir()
        self._mark = f"POPCORN_KIT_CACHE={folder}/cache"
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nPidFile none\n"
            f"AuthorizedKeysFile {folder}/user.pub\nStrictModes no\nUsePAM no\n"
            f"SetEnv {self._mark} TMPDIR={folder}/tmp OMP_NUM_THREADS=1\n"
        )
        known = f"[127.0.0.1]:{self.port} {(folder / 'host.pub').read_text()}"
        (folder / "known_hosts").write_text(known)
        (folder / "config").write_text(
            f"Host stranger\n HostKeyAlias unknown\nHost box stranger\n Port {self.port}\n"
            f"Host *\n HostName 127.0.0.1\n IdentityFile {folder}/user\n BatchMode yes\n"
            f" UserKnownHostsFile {folder}/known_hosts\n GlobalKnownHostsFile /dev/null\n"
        )
        self.bin.mkdir()
        ssh = f'#!/bin/sh\nexec {shutil.which("ssh")} -F "{folder}/config" "$@"\n'
        (self.bin / "ssh").write_text(ssh)
        (self.bin / "ssh").chmod(0o755)
        with suppress(PermissionError):
            Path("/run/sshd").mkdir(exist_ok=True)  # root's sshd insists on it
        (folder / "log").touch()
        self.process = subprocess.Popen([SSHD, "-Df", folder / "sshd_config", "-E", folder / "log"])
        wait_for(lambda: "listening" in (folder / "log").read_text())

    @property
    def target(self):
        return f"ssh://box{self.python}"

    @property
    def logins(self):
        return (self.folder / "log").read_text().count("Accepted publickey")

    def remote_processes(self):
        return commands_with(self._mark)

    def drop_connections(self):
        """By killing each ssh on the user's side."""
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if f"-F\0{self.folder}/config\0".encode() in (entry / "cmdline").read_bytes():
                    os.kill(int(entry.name), signal.SIGKILL)


def can_isolate():
    tools = all(map(shutil.which, ("unshare", "nsenter")))
    return tools and subprocess.run(["unshare", "-rn", "true"], capture_output=True).returncode == 0


@contextmanager
def only_loopback():
    """The words that run a command in there. Ray may call out, and must find nobody."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        ["unshare", "-rn", sys.executable, "-c", _LOOPBACK_UP], **pipes
    ) as holder:
        assert "lo" in holder.stdout.readline().split()
        yield ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]


@contextmanager
def ray_cluster(inside, nodes=2, cpus=1, variables=()):
    """For each node, a variable by which its processes are known."""
    folder = tempfile.mkdtemp(prefix="ray", dir="/tmp")  # its sockets need a short path
    marks = [f"TEST_NODE={folder}/{n}" for n in range(nodes)]
    head = ["--head", "--port=6379", "--include-dashboard=false", "--ray-client-server-port=10001"]
    ray = [*inside, "env", "-u", "PYTHONPATH", "RAY_USAGE_STATS_ENABLED=0", *variables]
    ray += [f"POPCORN_KIT_CACHE={folder}/cache", f"TMPDIR={folder}", "CUDA_VISIBLE_DEVICES="]
    ray += ["RAY_health_check_period_ms=500", "RAY_health_check_failure_threshold=3"]
    try:
        for mark in marks:
            role = (
                [*head, f"--temp-dir={folder}"]
                if mark == marks[0]
                else ["--address=127.0.0.1:6379"]
            )
            start = [Path(sysconfig.get_path("scripts"), "ray"), "start", "--disable-usage-stats"]
            size = [f"--num-cpus={cpus}", "--num-gpus=0", "--object-store-memory=100000000"]
            with Path(folder, "log").open("w+") as log:
                command = [*ray, mark, *start, *role, *size, "--node-ip-address=127.0.0.1"]
                done = subprocess.run(command, stdout=log, stderr=log, cwd="/", timeout=120)
                assert done.returncode == 0, Path(folder, "log").read_text()
        yield marks
    finally:
        for mark in reversed(marks):
            kill_all(mark)
        shutil.rmtree(folder, ignore_errors=True)


def kill_all(mark):
    while pids := processes_with(mark):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.05)
