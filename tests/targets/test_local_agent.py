"""The agent that keeps this machine's workers warm between commands."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from popcorn_kit.base.loaded_code import LoadedCode
from popcorn_kit.targets.remote.kept_agents import kept_agents, socket_folder
from tests.support.kit import HEADER, HISTOGRAM, ROOT, is_alive, pk, start, wait_for, write
from tests.support.problems import small_problem
from tests.support.remotes import kill_all, processes_with

pytestmark = pytest.mark.usefixtures("kept_alive")
TELLS = """
import json, os, sys, torch
print(json.dumps({
    "server": os.getsid(os.getppid()),
    "variable": os.environ.get("MINE"),
    "is_clean": not hasattr(torch, "used"),
    "preloaded": getattr(sys.modules.get("sitecustomize"), "VALUE", None),
}))
torch.used = True
"""
HANGS = (
    "import os, pathlib, time\npathlib.Path({!r}).write_text(str(os.getpid()))\ntime.sleep(600)\n"
)
CONNECTS = """
from popcorn_kit.targets import resolve
resolve.use_local_agent()
print(resolve.hosts_of(None)[0].machine().cache, flush=True)
input()
"""


def connected(**options):
    """A command that holds an agent, and starts no worker."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, "-c", CONNECTS], **pipes, **options)
    process.cache = process.stdout.readline().strip()
    return process


def connect(**options):
    (process := connected(**options)).communicate("\n")
    return process.cache


def pids():
    return [agent.pid for agent in kept_agents()]


@pytest.mark.long
def test_commands_share_a_warm_python_that_is_never_stale(workspace, monkeypatch):
    def told():
        done = pk("check", "k.py", "--problem", problem, "--no-bench", "--json", check=False)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(json.loads(done.stdout)["results"][0]["output"])

    problem = small_problem(edge_cases={})
    write("k.py", TELLS + HISTOGRAM, HEADER)
    write("site/sitecustomize.py", "VALUE = 1")
    monkeypatch.setenv("PYTHONPATH", str(workspace / "site"), prepend=os.pathsep)
    first = told()
    assert (first["variable"], first["preloaded"]) == (None, 1)

    write("hangs.py", HANGS.format(str(workspace / "pid")) + HISTOGRAM, HEADER)
    with start("check", "hangs.py") as stopped:
        wait_for(lambda: Path("pid").exists() and Path("pid").read_text())
        stopped.send_signal(signal.SIGINT)
        assert (stopped.wait(), is_alive(Path("pid").read_text())) == (130, False)

    monkeypatch.setenv("MINE", "now set")
    assert told() == first | {"variable": "now set", "is_clean": True}
    write("site/sitecustomize.py", "VALUE = 22")
    assert told()["preloaded"] == 22


@pytest.mark.long
def test_a_fork_server_restarts_when_what_it_has_imported_changes(monkeypatch, own_fork_server):
    write("site/sitecustomize.py", "VALUE = 1")
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()), prepend=os.pathsep)
    write("k.py", TELLS + "custom_kernel = 3", HEADER)
    assert '"preloaded": 1' in pk("check", "k.py").stdout
    write("site/sitecustomize.py", "VALUE = 22")
    assert '"preloaded": 22' in pk("check", "k.py").stdout


@pytest.mark.parametrize(
    ("name", "is_stale"),
    [("new-1.dist-info", True), ("a.pth", True), ("json.py", True), ("k.py", False)],
)
def test_an_installed_or_shadowing_package_makes_code_stale(workspace, monkeypatch, name, is_stale):
    monkeypatch.syspath_prepend(workspace)
    code = LoadedCode()
    Path(name).touch()
    assert code.is_stale == is_stale


def test_an_agent_is_private_takes_each_callers_folder_and_can_be_stopped(kept_alive):
    Path("other").mkdir()
    relative = os.environ | {"POPCORN_KIT_CACHE": "mine"}
    assert connect(env=relative) == str(Path("mine").absolute())
    before = pids()
    assert connect(env=relative, cwd="other") == str(Path("other/mine").absolute())
    assert (pids(), len(before)) == (before, 1)
    paths = socket_folder(), *socket_folder().iterdir()
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o700, 0o600]
    assert "local  idle, and ends in" in pk("agents").stdout
    assert "local  stopped" in pk("agents", "--stop").stdout
    wait_for(lambda: not processes_with(kept_alive))
    assert json.loads(pk("agents", "--json").stdout)["agents"] == []


def test_an_agent_is_replaced_when_it_is_dead_or_the_kit_has_changed(kept_alive, monkeypatch):
    shutil.copytree(ROOT / "popcorn_kit", "copy/popcorn_kit")
    monkeypatch.setenv("PYTHONPATH", str(Path("copy").absolute()))
    seen = []
    for accident in (lambda: kill_all(kept_alive), Path("copy/popcorn_kit/errors.py").touch, int):
        assert connect()
        seen += pids()
        accident()
    assert len(set(seen)) == len(seen) == 3


def test_a_command_with_other_cores_or_beside_another_gets_its_own_agent():
    busy = connected()
    assert connect()
    assert sorted(agent.seconds_left is None for agent in kept_agents()) == [False, True]
    assert connect(preexec_fn=lambda: os.nice(1))
    assert len(kept_agents(stop=True)) == 3
    assert len(pids()) == 1  # the one in use
    busy.communicate("\n")
    wait_for(lambda: not pids())


def test_it_ends_when_idle_and_can_be_turned_off(kept_alive, monkeypatch):
    monkeypatch.setenv("POPCORN_KIT_LINGER_S", "0")
    assert (bool(connect()), processes_with(kept_alive)) == (True, [])
    monkeypatch.setenv("POPCORN_KIT_LINGER_S", "1")
    assert connect()
    wait_for(lambda: not processes_with(kept_alive))


def test_a_socket_folder_that_others_can_open_is_not_used():
    (folder := socket_folder()).chmod(0o777)
    assert (bool(connect()), list(folder.iterdir())) == (True, [])
    folder.chmod(0o700)
