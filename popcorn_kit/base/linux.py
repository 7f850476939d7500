"""Everything that only Linux offers, and its replacement on a Mac.

The supervisor imports this, so it may use only the standard library.
"""

import contextlib
import ctypes
import mmap
import os
import re
import resource
import socket
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

IS_LINUX = sys.platform == "linux"
_CORES_TRIED, _CLEARLY_SLOWER = 16, 1.15
OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if its cgroup has a quota of CPU time."""
    cores = len(os.sched_getaffinity(0)) if IS_LINUX else os.cpu_count() or 1
    return min([cores, *_cpu_quotas()])


def move_to_a_quick_core() -> None:
    """Move this thread if it runs clearly faster on a nearby core. It stays free to move again.

    A core is half as quick again while its other hardware thread is idle, and in a virtual machine
    the scheduler cannot see that.
    """
    if not IS_LINUX:
        return
    allowed, current = os.sched_getaffinity(0), ctypes.CDLL(None).sched_getcpu()
    near = sorted(allowed, key=lambda core: abs(core - current))[:_CORES_TRIED]
    cores = [core for core in near if _memory_node(core) == _memory_node(near[0])]
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, allowed)
        seconds = {core: _loop_seconds(core) for core in cores}
        best = min(cores, key=seconds.__getitem__)
        is_worth_it = seconds[near[0]] > _CLEARLY_SLOWER * seconds[best]
        os.sched_setaffinity(0, {best if is_worth_it else near[0]})


def _memory_node(core: int) -> list[str]:
    return [each.name for each in Path(f"/sys/devices/system/cpu/cpu{core}").glob("node*")]


def _loop_seconds(core: int) -> float:
    os.sched_setaffinity(0, {core})
    return min(timeit.repeat(lambda: [str(number) for number in range(1000)], number=1, repeat=4))


def open_files() -> dict[int, Path]:
    """This process's file descriptors, each with what it leads to. Only on Linux."""
    return {int(each.name): each.resolve() for each in list(Path("/proc/self/fd").iterdir())}


@cache
def usable_memory() -> int:
    """The machine's memory, or its cgroup's limit. What is free now does not count."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in ("memory.max", "memory.limit_in_bytes"):  # cgroup v2 and v1
        limits += (limit for (limit,) in _cgroup_numbers("memory", name))
    return min(limits)


@cache
def _cpu_quotas() -> list[int]:
    """The cgroups' CPU quotas, in cores, rounded up."""
    version_2 = _cgroup_numbers("cpu", "cpu.max")
    version_1 = _cgroup_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return [-(-quota // period) for quota, period in (*version_2, *version_1) if quota > 0]


def _cgroup_numbers(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for this process's cgroup and for each above it that has them.

    Slurm and systemd set their limits on a cgroup above the process's own.
    """
    groups = []
    with contextlib.suppress(OSError):
        groups = [line.split(":", 2) for line in OWN_CGROUPS.read_text().splitlines()]
    for _, controllers, name in groups:
        if controllers and controller not in controllers.split(","):  # v2 lists none
            continue
        root, group = CGROUP_ROOT / (controllers and controller), Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # no limit is written as "max"
                text = " ".join((root / folder / file).read_text() for file in files)
                yield list(map(int, text.split()))


def untouched_memory(size: int) -> mmap.mmap:
    """Zeroed memory that is allocated only when written, so `size` may exceed the machine's."""
    no_reserve = 0x4000 if IS_LINUX else 0  # MAP_NORESERVE, which Python names from 3.13 on
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve)


def cpu_features() -> list[str]:
    described = Path("/proc/cpuinfo").read_text() if IS_LINUX else ""
    return re.findall(r"(?m)^(?:flags|Features).*", described)[:1]


def packet_sockets() -> tuple[socket.socket, socket.socket]:
    """A socket pair that keeps message boundaries. Only Linux's fork server needs one."""
    return socket.socketpair(type=socket.SOCK_SEQPACKET)


def exit_status(child: int) -> int:
    """Wait for a child's end. A negative status is a signal."""
    if not IS_LINUX:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    # WNOWAIT leaves a zombie, so that no other process can reuse the pid before it is killed.
    end = os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    assert end
    return end.si_status if end.si_code == os.CLD_EXITED else -end.si_status


def session_members(session: int) -> list[int]:
    """The processes of a session that have not ended."""

    def belongs(pid: int) -> bool:
        with contextlib.suppress(OSError):
            return os.getsid(pid) == session
        return False

    return list(_parents(belongs))


def with_descendants(ancestor: int) -> list[int]:
    parents, family = _parents(lambda pid: True), [ancestor]
    for member in family:  # it grows by each generation
        family += [pid for pid, parent in parents.items() if parent == member]
    return family


def _parents(is_wanted: Callable[[int], bool]) -> dict[int, int]:
    """The parent of each wanted process that has not ended."""
    rows = []
    if IS_LINUX:
        for pid in filter(is_wanted, map(int, filter(str.isdigit, os.listdir("/proc")))):  # noqa: PTH208
            with contextlib.suppress(OSError):
                status = Path(f"/proc/{pid}/stat").read_text(errors="replace")
                rows.append([str(pid), *status.rpartition(") ")[2].split()[:2]])
    else:
        listed = subprocess.run(["ps", "-Ao", "pid=,stat=,ppid="], capture_output=True, text=True)
        rows = [row for row in map(str.split, listed.stdout.splitlines()) if is_wanted(int(row[0]))]
    return {int(row[0]): int(row[2]) for row in rows if len(row) == 3 and row[1][0] != "Z"}


def confinement() -> tuple[object, ...]:
    """What a child inherits besides its environment: cores, limits, container and Slurm job."""
    limits = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]
    found: list[object] = [os.sched_getaffinity(0), os.nice(0), os.getgroups()]
    found += map(resource.getrlimit, limits)
    with contextlib.suppress(OSError):  # some sandboxes hide these
        found.append(OWN_CGROUPS.read_text())
        found += re.findall(r"(?m)^(?:Umask|Seccomp).*", Path("/proc/self/status").read_text())
        found += sorted(str(each.readlink()) for each in Path("/proc/self/ns").iterdir())
    return tuple(found)


def spawned_workers(ancestor: int) -> set[int]:
    """The descendants that multiprocessing has spawned. Always empty outside Linux."""
    found = set()
    for pid in with_descendants(ancestor) if IS_LINUX else ():
        with contextlib.suppress(OSError):
            if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes():
                found.add(pid)
    return found
