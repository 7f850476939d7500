"""For each kind of target, the command that reaches its agent."""

import fnmatch
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from popcorn_kit.base.linux import IS_LINUX, confinement
from popcorn_kit.base.paths import PACKAGE, cache_folder, python_running
from popcorn_kit.base.variables import refuse_empty
from popcorn_kit.errors import KitError
from popcorn_kit.targets.addresses import Exec, Modal, Ssh
from popcorn_kit.targets.local.environment import worker_environment
from popcorn_kit.targets.remote.deploy import PYTHON_ARGUMENTS, kit_digest
from popcorn_kit.targets.remote.kept_agents import linger_seconds
from popcorn_kit.targets.remote.program_pipe import Route

LINGER_SECONDS, BILLED_LINGER_SECONDS = 600, 120
_SSH_OPTIONS = (
    *("ConnectTimeout=20", "ServerAliveInterval=15", "ServerAliveCountMax=3"),
    # A host's ssh config may be meant for interactive logins, with a command and forwarded ports.
    *("RemoteCommand=none", "ClearAllForwardings=yes"),
)
_CHOOSE_MODAL_ACCOUNT = (
    *("MODAL_SERVER_URL", "MODAL_CONFIG_PATH", "MODAL_PROFILE", "MODAL_ENVIRONMENT"),
    *("MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET", "MODAL_ACCESS_TOKEN"),
)
# A shell's bookkeeping, and the one setting that a kept agent takes from each command.
_HARMLESS_VARIABLES = ("_", "OLDPWD", "SHLVL", "POPCORN_KIT_LINGER_S")


def local_route() -> Route:
    environment = worker_environment(None)
    read_at_start = _variables(environment, "PYTHON", "LD_", "HOME")
    return Route(
        "local",
        "this machine",
        (sys.executable, "-P", "-m", "popcorn_kit.targets.remote.agent"),
        linger_seconds(LINGER_SECONDS),
        lambda: (PACKAGE, read_at_start, confinement()),
        advice="Run the command again.",
        local_environment=environment,
    )


def route_to(address: Ssh | Exec | Modal) -> Route:
    match address:
        case Ssh():
            return _ssh_route(address)
        case Exec():
            return _exec_route(address)
        case Modal():
            return _modal_route(address)


def _ssh_route(address: Ssh) -> Route:
    flags = ["-T", *(f"-o{option}" for option in _SSH_OPTIONS)]
    flags += ["-l", address.user] if address.user else []
    flags += ["-p", str(address.port)] if address.port else []
    flags += ["--", address.host]

    def identity() -> object:
        # With ssh's resolved config, since the same name may lead to another machine by now.
        shown = ["sh", "-c", 'ssh -G "$@"', "sh", *flags]
        config = subprocess.run(shown, stdin=subprocess.DEVNULL, capture_output=True)
        patterns = re.findall(r"(?m)^sendenv (.+)", os.fsdecode(config.stdout))
        sent = {name for each in patterns for name in fnmatch.filter(os.environ, each)}
        return _sent_code(), config, [(name, os.environ[name]) for name in sorted(sent)]

    return Route(
        f"ssh://{address.host}",
        address.host,
        ("ssh", *flags, "exec", address.quoted_python, *PYTHON_ARGUMENTS),
        linger_seconds(LINGER_SECONDS),
        identity,
        advice="Try it with plain ssh.",
        python_advice="Name its Python, as in ssh://host/~/venv/bin/python.",
    )


def _exec_route(address: Exec) -> Route:
    names_python = re.fullmatch(r"python[0-9.]*", Path(address.words[-1]).name)
    command = address.words if names_python else (*address.words, "python3")

    def identity() -> object:
        # The command may be a script, name files in the working folder, or pass on anything
        # that it inherits.
        named = map(Path, (shutil.which(command[0]) or "", *command[1:]))
        edits = [path.stat().st_mtime_ns for path in named if os.path.isfile(path)]  # noqa: PTH113
        variables = sorted(
            item for item in os.environ.items() if item[0] not in _HARMLESS_VARIABLES
        )
        return _sent_code(), Path.cwd(), edits, variables, IS_LINUX and confinement()

    return Route(
        f"exec:{shlex.join(address.words)}",
        Path(address.words[0]).name,
        (*command, *PYTHON_ARGUMENTS),
        linger_seconds(LINGER_SECONDS),
        identity,
        advice=f"Try `echo 'print(1)' | {shlex.join(command)}`, which must print 1.",
        python_advice="If it lacks python3, end the command with its Python's path.",
        other_python="" if names_python else sys.executable,
    )


def _modal_route(address: Modal) -> Route:
    if not find_spec("modal"):
        raise KitError("--on modal:// needs Modal. Run `pip install 'popcorn-kit[modal]'`.")
    refuse_empty(*_CHOOSE_MODAL_ACCOUNT)
    relay = python_running("popcorn_kit.targets.remote.modal_relay")
    return Route(
        f"modal://{address.gpu}",
        f"Modal's {address.gpu}",
        (*relay, address.gpu, "python", *PYTHON_ARGUMENTS),
        linger_seconds(BILLED_LINGER_SECONDS),
        lambda: (_sent_code(), _variables(dict(os.environ), "MODAL_")),
        is_billed=True,
    )


def _sent_code() -> object:
    return kit_digest(), cache_folder()


def _variables(environment: dict[str, str], *prefixes: str) -> list[tuple[str, str]]:
    return sorted(item for item in environment.items() if item[0].startswith(prefixes))
