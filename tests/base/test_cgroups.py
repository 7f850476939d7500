"""The limits of a container or a Slurm job."""

import os

import pytest

from popcorn_kit.base import linux
from popcorn_kit.model.result import Environment
from popcorn_kit.tune import Plan
from tests.support.kit import write

GIB = 1 << 30


@pytest.fixture
def jobs_under(tmp_path, monkeypatch):
    """A function that gives a search's default --jobs, on a large machine with these cgroups."""

    def jobs(own, files):
        monkeypatch.setattr(linux, "OWN_CGROUPS", write(tmp_path / "own", own))
        monkeypatch.setattr(linux, "CGROUP_ROOT", tmp_path / "cgroup")
        for name, text in files.items():
            write(tmp_path / "cgroup" / name, f"{text}\n")
        return Plan().jobs_on(Environment("cpu", "CPU", "3.12", "2.11"))

    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(12))
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 1000, "SC_PAGE_SIZE": GIB}.get)
    for name in ("usable_memory", "_cpu_quotas"):
        getattr(linux, name).cache_clear()
    yield jobs
    for name in ("usable_memory", "_cpu_quotas"):
        getattr(linux, name).cache_clear()


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/job/step", {"job/cpu.max": "max 100000", "job/memory.max": "max"}, 12),
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/job/step", {"job/memory.max": GIB, "other/cpu.max": "200000 100000"}, 1),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("3:cpu,cpuacct:/hidden", {"cpu/cpu.cfs_quota_us": 400, "cpu/cpu.cfs_period_us": 100}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, 12),
        ("4:memory:/job/step\n0::/", {"memory/job/memory.limit_in_bytes": GIB}, 1),
    ],
)
def test_a_search_keeps_to_its_cgroups_and_those_above(jobs_under, own, files, expected):
    assert jobs_under(own, files) == expected
