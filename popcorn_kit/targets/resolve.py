"""Resolves a target's name to its hosts."""

import threading
from functools import cache, partial

from popcorn_kit.model.host import Host
from popcorn_kit.options import Options
from popcorn_kit.targets.addresses import Ray, Ssh, parse_target
from popcorn_kit.targets.local.host import LOCAL

_lock = threading.Lock()


def host_of(options: Options) -> Host:
    """The host that `options` name, with its connection open."""
    host = options.host or hosts_of(options.on)[0]
    host.connect(options.progress)
    return host


def hosts_of(target: str | None) -> list[Host]:
    """The target's hosts, cached for the life of the process. Only a cluster has several."""
    address = parse_target(target or "local")
    with _lock:
        return _remote_hosts(address) if address else [LOCAL]


@cache
def _remote_hosts(address: Ssh | Ray) -> list[Host]:
    from popcorn_kit.targets.remote import ray_cluster, ssh
    from popcorn_kit.targets.remote.host import RemoteHost

    if isinstance(address, Ray):
        return ray_cluster.ray_hosts(address)
    open_pipe = partial(ssh.open_pipe, address)
    return [RemoteHost(address.host, open_pipe, partial(ssh.end_kept_alive, address))]
