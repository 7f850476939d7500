"""A Ray cluster as hosts: an actor holds each GPU, and runs the kit's agent on that node."""

import logging
import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout, suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from popcorn_kit.errors import KitError
from popcorn_kit.model.host import ConnectionLostError, Host
from popcorn_kit.targets.addresses import Ray
from popcorn_kit.targets.remote.deploy import STARTER, Pipe, start_agent
from popcorn_kit.targets.remote.host import RemoteHost

_KNOCK_SECONDS, _PLACEMENT_SECONDS = 10, 30
_JOIN_TRIES = 5
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_PROMPT_ENABLED": "0",
    # Otherwise a call that comes after the end would start a new Ray, with its dashboard.
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}


def ray_hosts(target: Ray) -> list[Host]:
    """One for each GPU. A cluster without any gives one for each node."""
    nodes = [node for node in _joined(target).nodes() if node["Alive"]]
    nodes.sort(key=lambda node: (-node["Resources"].get("GPU", 0), node["NodeID"]))
    has_gpus = any(node["Resources"].get("GPU", 0) >= 1 for node in nodes)
    hosts = [host for node in nodes for host in _hosts_on(node, has_gpus)]
    if not hosts:
        raise KitError("The Ray cluster has no node with a CPU or a GPU. Start one.")
    return hosts


def _hosts_on(node: dict[str, Any], has_gpus: bool) -> Iterator[Host]:
    cpus, gpus = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
    for index in range(gpus if has_gpus else min(cpus, 1)):
        name = f"Ray node {node['NodeID'][:8]} ({node['NodeManagerHostname']})"
        name += f", slot {index}" if gpus > 1 else ""
        # Reserving all of a GPU's cores would let any small task keep the kit off that GPU.
        reserved = {"num_cpus": int(cpus >= gpus) if has_gpus else cpus, "num_gpus": int(has_gpus)}
        yield RemoteHost(name, partial(_dial, name, node["NodeID"], reserved, cpus // max(gpus, 1)))


def _joined(target: Ray) -> Any:
    if not find_spec("ray"):
        raise KitError('--on ray needs Ray. Run `pip install "popcorn-kit[ray]"`.')
    os.environ.update(_QUIET)
    import ray

    # Ray announces a node's death on stdout, which is for results, and no setting stops that.
    vars(import_module("ray._private.worker"))["print_to_stdstream"] = lambda *_, **__: None
    address = target.address or os.environ.get("RAY_ADDRESS")
    settings: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
    if not (address or "").startswith("ray://"):
        settings["include_dashboard"] = False
    try:
        if not ray.is_initialized():
            _knock(address or "")
            with redirect_stdout(sys.stderr):
                _insist(partial(ray.init, address, **settings))
    except Exception as error:  # Ray has no one class for these
        where = f"Ray at {address}" if address else "a Ray on this machine"
        raise ConnectionLostError(
            f"Cannot reach {where}: {_reason(error)} See `ray status`."
        ) from None
    return ray


def _insist(join: Callable[[], object]) -> object:
    """Ray Client forks a server for each user, which at times dies (ray-project/ray#63202)."""
    for _ in range(_JOIN_TRIES - 1):
        with suppress(ConnectionAbortedError):
            return join()
    return join()


def _knock(address: str) -> None:
    """Ray would wait for minutes at a closed port."""
    place = urlsplit(address if "//" in address else f"//{address}")
    if place.port:
        socket.create_connection((place.hostname, place.port), _KNOCK_SECONDS).close()


def _dial(name: str, node: str, reserved: dict[str, int], cores: int) -> Pipe:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    pinned = NodeAffinitySchedulingStrategy(node, soft=False)
    settings = {"scheduling_strategy": pinned, "max_concurrency": 4, **reserved}
    try:
        actor = ray.remote(_relay_class()).options(**settings).remote(STARTER, cores)
    except Exception as error:
        raise ConnectionLostError(f"Cannot use {name}: {_reason(error)}") from None
    pipe = _RayPipe(actor)
    try:
        if not pipe.is_placed():
            raise ConnectionLostError(f"Cannot use {name}. {pipe.last_words()}")
        start_agent(pipe, name)
    except BaseException:
        pipe.close()
        raise
    return pipe


def _relay_class() -> Any:
    """Defined in here, so that Ray sends its code: the nodes do not have the kit."""

    class Relay:
        def __init__(self, starter: str, cores: int) -> None:
            import subprocess

            environment = {**os.environ, "POPCORN_KIT_CORES": str(max(cores, 1))}
            self._python = subprocess.Popen(
                [sys.executable, "-c", starter],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                start_new_session=True,  # Ray kills an actor's group, and the agent must clean up
            )

        def write(self, data: bytes) -> None:
            assert self._python.stdin
            self._python.stdin.write(data)
            self._python.stdin.flush()

        def read(self) -> bytes:
            assert self._python.stdout
            return os.read(self._python.stdout.fileno(), 1 << 20)

    return Relay


class _RayPipe:
    def __init__(self, actor: Any) -> None:
        self._actor, self._last_words = actor, ""

    def is_placed(self) -> bool:
        return self._call("write", b"", timeout=_PLACEMENT_SECONDS) is not False

    def read(self) -> bytes:
        return self._call("read") or b""

    def write(self, data: bytes) -> None:
        self._call("write", data)

    def close(self) -> None:
        import ray

        with suppress(Exception):
            ray.kill(self._actor)

    def last_words(self) -> str:
        return f"{self._last_words} See `ray status`.".strip()

    def _call(self, method: str, *arguments: bytes, timeout: float | None = None) -> Any:
        """False once the actor or the cluster has gone."""
        import ray

        try:
            return ray.get(getattr(self._actor, method).remote(*arguments), timeout=timeout)
        except Exception as error:
            is_busy = isinstance(error, TimeoutError)
            self._last_words = "Other work holds its GPU or CPUs." if is_busy else _reason(error)
            return False


def _reason(error: Exception) -> str:
    """The first and last lines, between which there may be a traceback."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return " ".join(dict.fromkeys(line[:300] for line in (lines[0], lines[-1]))).rstrip(".") + "."
