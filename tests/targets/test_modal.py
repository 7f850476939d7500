"""--on modal://, through a stand-in whose calls are held to the real package's signatures."""

import json
import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

from popcorn_kit.targets import resolve
from popcorn_kit.targets.remote import routes, wire
from tests.support.kit import HEADER, HISTOGRAM, ROOT, pk, wait_for, write
from tests.support.problems import small_problem
from tests.support.remotes import processes_with

HAS_MODAL = bool(find_spec("modal"))
# It only reads signatures, in a process that cannot see the stand-in.
BINDS = """
import inspect, json, sys
import modal
from modal.io_streams import StreamReader, StreamWriter

for line in sys.stdin:
    name, args, kwargs = json.loads(line)
    owner, method = name.split(".")
    signature = inspect.signature(getattr(getattr(modal, owner), method))
    signature.bind(*[None] * ("self" in signature.parameters), *args, **kwargs)
assert issubclass(modal.exception.AuthError, modal.exception.Error) and modal.Sandbox.object_id
assert StreamWriter.write and StreamWriter.drain and StreamReader.__iter__
"""


@pytest.fixture
def calls(kept_alive, workspace, monkeypatch):
    stand_in = ROOT / "tests/support/fake_modal"
    monkeypatch.setenv("PYTHONPATH", str(stand_in), prepend=os.pathsep)
    monkeypatch.syspath_prepend(stand_in)
    monkeypatch.setenv("FAKE_MODAL_LOG", str(log := write(workspace / "modal.log", "")))
    return lambda name: [c for c in map(json.loads, log.read_text().splitlines()) if c[0] == name]


@pytest.mark.long
def test_one_limited_sandbox_serves_two_checks_and_is_stopped(calls, kept_alive):
    arguments = write("k.py", HISTOGRAM, HEADER), "--problem", small_problem(edge_cases={})
    for _ in range(2):
        done = pk("check", *arguments, "--no-bench", "--on", "modal://h100", check=False)
        assert (done.returncode, "is billed, for 120 s more" in done.stderr) == (0, True)
    ((_, _, asked),) = calls("Sandbox.create")
    assert (asked["gpu"], asked["timeout"], asked["idle_timeout"]) == ("H100!", 3600, 60)
    assert list(asked["volumes"]) == ["/cache/objects"]
    assert "torch==2.12.0" in calls("Image.uv_pip_install")[0][1]
    assert ("modal://H100  idle" in pk("agents").stdout, calls("Sandbox.terminate")) == (True, [])
    assert pk("agents", "--stop").returncode == 0
    assert len(calls("Sandbox.terminate")) == 1
    wait_for(lambda: not processes_with(kept_alive))

    real = {"cwd": "/", "input": Path("modal.log").read_bytes()}
    if not HAS_MODAL:
        pytest.skip("needs modal, for its signatures")
    subprocess.run([sys.executable, "-I", "-c", BINDS], **real, check=True)


def test_a_sandbox_ends_while_its_command_is_idle(calls, monkeypatch):
    monkeypatch.setattr(wire, "PING_SECONDS", 0.05)
    monkeypatch.setattr(wire, "SILENT_PINGS", 1000)
    monkeypatch.setattr(routes, "BILLED_LINGER_SECONDS", 0)
    (host,) = resolve.hosts_of("modal://L4")
    assert host.machine().cores
    wait_for(lambda: calls("Sandbox.terminate"))
    time.sleep(0.5)  # for the pipe's end to arrive
    assert host.gpu_state("none") is None
    assert len(calls("Sandbox.create")) == 2


def test_without_an_account_or_the_package_the_command_to_run_is_named(calls, monkeypatch):
    monkeypatch.setenv("FAKE_MODAL_NO_ACCOUNT", "1")
    done = pk("doctor", "--on", "modal://B200")
    assert (done.returncode, "Run `modal setup`" in done.stderr) == (2, True)
    assert "billed" not in done.stderr
    monkeypatch.setattr(routes, "find_spec", lambda name: None)
    done = pk("doctor", "--on", "modal://T4")
    assert (done.returncode, "pip install 'popcorn-kit[modal]'" in done.stderr) == (2, True)
