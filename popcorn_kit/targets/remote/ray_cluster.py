"""A Ray cluster as hosts: an actor holds each GPU, and runs the kit's agent on that node."""

import atexit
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

from popcorn_kit.base.variables import refuse_empty
from popcorn_kit.errors import KitError
from popcorn_kit.model.host import ConnectionLostError, Host
from popcorn_kit.targets.addresses import Ray
from popcorn_kit.targets.remote.deploy import PYTHON_ARGUMENTS, Pipe, start_agent
from popcorn_kit.targets.remote.host import RemoteHost

_PROBE_SECONDS, _SCHEDULING_SECONDS = 10, 30
_JOIN_TRIES = 5
_RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_PROMPT_ENABLED": "0",
    # Otherwise a call after Ray's shutdown would start a new Ray, with its dashboard.
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}


def ray_hosts(target: Ray) -> list[Host]:
    """One host for each GPU, or one for each node if the cluster has no GPU."""
    nodes = [node for node in _init_ray(target).nodes() if node["Alive"]]
    nodes.sort(key=lambda node: (-node["Resources"].get("GPU", 0), node["NodeID"]))
    has_gpus = any(node["Resources"].get("GPU", 0) >= 1 for node in nodes)
    hosts = [host for node in nodes for host in _hosts_on(node, has_gpus)]
    if not hosts:
        raise KitError("The Ray cluster has no node with a CPU or a GPU. Start one.")
    for host in hosts:
        # Ray ends the process with status 1 if a connection's thread calls it after its shutdown.
        atexit.register(host.reset)
    return hosts


def _hosts_on(node: dict[str, Any], has_gpus: bool) -> Iterator[Host]:
    cpus, gpus = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
    for index in range(gpus if has_gpus else min(cpus, 1)):
        name = f"Ray node {node['NodeID'][:8]} ({node['NodeManagerHostname']})"
        name += f", slot {index}" if gpus > 1 else ""
        # Reserving all of a GPU's cores would let any small task keep the kit off that GPU.
        reserved = {"num_cpus": int(cpus >= gpus) if has_gpus else cpus, "num_gpus": int(has_gpus)}
        yield RemoteHost(
            name, partial(_open_pipe, name, node["NodeID"], reserved, cpus // max(gpus, 1))
        )


def _init_ray(target: Ray) -> Any:
    """Connect to the cluster, and return the `ray` module."""
    if not find_spec("ray"):
        raise KitError('--on ray needs Ray. Run `pip install "popcorn-kit[ray]"`.')
    if not target.address:
        refuse_empty("RAY_ADDRESS")
    os.environ.update(_RAY_ENVIRONMENT)
    import ray

    # Ray announces a node's death on stdout, which is for results, and no setting stops that.
    vars(import_module("ray._private.worker"))["print_to_stdstream"] = lambda *_, **__: None
    address = target.address or os.environ.get("RAY_ADDRESS")
    options: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
    if not (address or "").startswith("ray://"):
        options["include_dashboard"] = False
    try:
        if not ray.is_initialized():
            _probe_port(address or "")
            with redirect_stdout(sys.stderr):
                _with_retries(partial(ray.init, address, **options))
    except Exception as error:  # Ray's connection errors have no common class
        where = f"Ray at {address}" if address else "a Ray on this machine"
        raise ConnectionLostError(
            f"Cannot reach {where}: {_reason(error)} See `ray status`."
        ) from None
    return ray


def _with_retries(join: Callable[[], object]) -> object:
    # The server that Ray Client forks for each user sometimes dies (ray-project/ray#63202).
    for _ in range(_JOIN_TRIES - 1):
        with suppress(ConnectionAbortedError):
            return join()
    return join()


def _probe_port(address: str) -> None:
    """Fail quickly if the port is closed, where Ray would wait for minutes."""
    url = urlsplit(address if "//" in address else f"//{address}")
    if url.port:
        socket.create_connection((url.hostname, url.port), _PROBE_SECONDS).close()


def _open_pipe(
    name: str, node: str, reserved: dict[str, int], cores: int, progress: Callable[[str], None]
) -> Pipe:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    progress(f"connecting to {name}")
    pinned = NodeAffinitySchedulingStrategy(node, soft=False)
    options = {"scheduling_strategy": pinned, "max_concurrency": 4, **reserved}
    try:
        actor = ray.remote(_relay_class()).options(**options).remote(PYTHON_ARGUMENTS, cores)
    except Exception as error:
        raise ConnectionLostError(f"Cannot use {name}: {_reason(error)}") from None
    pipe = _RayPipe(actor)
    try:
        if not pipe.is_scheduled():
            raise ConnectionLostError(f"Cannot use {name}. {pipe.why_ended()}")
        start_agent(pipe, name)
    except BaseException:
        pipe.close()
        raise
    return pipe


def _relay_class() -> Any:
    """The actor class. It is local so that Ray sends its code, as the nodes lack the kit."""

    class Relay:
        def __init__(self, arguments: tuple[str, ...], cores: int) -> None:
            import subprocess

            environment = {**os.environ, "POPCORN_KIT_CORES": str(max(cores, 1))}
            self._python = subprocess.Popen(
                [sys.executable, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                start_new_session=True,  # the agent must outlive Ray's group kill to clean up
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
        self._actor, self._why_ended = actor, ""

    def is_scheduled(self) -> bool:
        return self._call("write", b"", timeout=_SCHEDULING_SECONDS) is not False

    def read(self) -> bytes:
        return self._call("read") or b""

    def write(self, data: bytes) -> None:
        self._call("write", data)

    def close(self) -> None:
        import ray

        with suppress(Exception):
            ray.kill(self._actor)

    def why_ended(self) -> str:
        return f"{self._why_ended} See `ray status`.".strip()

    def _call(self, method: str, *arguments: bytes, timeout: float | None = None) -> Any:
        """The actor's result, or False after a timeout or once the actor or cluster has gone."""
        import ray

        try:
            return ray.get(getattr(self._actor, method).remote(*arguments), timeout=timeout)
        except Exception as error:
            is_busy = isinstance(error, TimeoutError)
            self._why_ended = "Other work holds its GPU or CPUs." if is_busy else _reason(error)
            return False


def _reason(error: Exception) -> str:
    """The error's first and last lines, without any traceback between them."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return " ".join(dict.fromkeys(line[:300] for line in (lines[0], lines[-1]))).rstrip(".") + "."
