"""Resolves a target's name to its hosts."""

import math
import threading
from functools import cache, partial

from popcorn_kit.base.linux import IS_LINUX
from popcorn_kit.errors import KitError
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.host import Host
from popcorn_kit.options import Options
from popcorn_kit.targets.addresses import Address, Ray, parse_target
from popcorn_kit.targets.local.host import LOCAL
from popcorn_kit.targets.remote import kept_agents, routes
from popcorn_kit.targets.remote.host import LocalAgentHost, RemoteHost
from popcorn_kit.targets.remote.program_pipe import Route

_lock = threading.Lock()
_uses_local_agent = False


def use_local_agent() -> None:
    """Keep this machine's agent warm after this process exits. Only the command line opts in."""
    global _uses_local_agent
    _uses_local_agent = IS_LINUX  # elsewhere there is no fork server to keep


def host_of(options: Options, context: RunContext) -> Host:
    """The host for a run, with its connection open."""
    host = context.host or hosts_of(options.on)[0]
    host.connect(context.progress)
    return host


def hosts_of(target: str | None) -> list[Host]:
    """The target's hosts, cached for the life of the process. Only a cluster has several."""
    address = parse_target(target or "local")
    with _lock:
        if address:
            return _remote_hosts(address)
        return [(_uses_local_agent and _local_agent()) or LOCAL]


@cache
def _local_agent() -> Host | None:
    route = routes.local_route()
    try:
        kept_agents.socket_folder()
    except (KitError, OSError):  # the agent only saves time
        return None
    return _host(LocalAgentHost, route) if route.linger_seconds else None


@cache
def _remote_hosts(address: Address) -> list[Host]:
    if isinstance(address, Ray):
        from popcorn_kit.targets.remote.ray_cluster import ray_hosts

        return ray_hosts(address)
    return [_host(RemoteHost, routes.route_to(address))]


def _host(kind: type[RemoteHost], route: Route) -> Host:
    ends = partial(kept_agents.open_pipe, route), partial(kept_agents.end_kept_alive, route)
    idle = max(route.linger_seconds, routes.BILLED_LINGER_SECONDS) if route.is_billed else math.inf
    return kind(route.name, *ends, idle)
