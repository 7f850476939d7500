"""--on ray, on a real cluster of two nodes without GPUs."""

import json
import secrets
import subprocess
from importlib.util import find_spec

import pytest

from tests.support.kit import HEADER, HISTOGRAM, PK, codes, wait_for, write
from tests.support.problems import small_problem
from tests.support.remotes import can_isolate, commands_with, kill_all, only_loopback, ray_cluster

pytestmark = pytest.mark.skipif(
    not (find_spec("ray") and can_isolate()), reason="needs Ray and a network namespace"
)
# Each variant says where it was imported. On the second node, the chosen ones then wait.
SEARCHED = """
import os, pathlib, time
STEP = 0  # %RANGE% STEP step 0:3:1
NOTES, NODE = pathlib.Path({!r}), os.environ["TEST_NODE"][-1]
(NOTES / f"{{STEP}} on {{NODE}} in {{os.getpid()}}").touch()
if STEP and NODE == "1":
    (NOTES / "waiting").touch()
    time.sleep(600)
"""
# The next server that Ray Client starts for a user dies at once, as one does by chance at times.
SITECUSTOMIZE = """
import os, pathlib, sys
doom = pathlib.Path(__file__).with_name("doom")
if "--mode=specific-server" in sys.orig_argv and doom.exists():
    doom.unlink()
    os._exit(1)
"""


@pytest.mark.long
def test_a_cluster_that_fumbles_connections_and_then_loses_a_node(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    notes = write("notes/sitecustomize.py", SITECUSTOMIZE).parent.absolute()
    file = write("k.py", SEARCHED.format(str(notes)) + HISTOGRAM, HEADER)
    right = write("right.py", HISTOGRAM, HEADER)
    options = ["--problem", small_problem(edge_cases={}), "--json"]
    with (
        only_loopback() as inside,
        ray_cluster(inside, variables=[f"PYTHONPATH={notes}"]) as (head, second),
    ):

        def diff(port):
            command = [*inside, *PK, "diff", right, *options, "--on", f"ray://127.0.0.1:{port}"]
            return subprocess.run(command, capture_output=True, text=True, timeout=600)

        doom = write(notes / "doom", "")
        done = diff(10001)
        assert (done.returncode, doom.exists()) == (0, False), done.stderr

        done = diff(9)
        assert (done.returncode, "Connection refused" in done.stderr) == (2, True)

        monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:6379")
        tune = [*inside, *PK, "tune", file, "--on", "ray", "--rounds", "3", *options]
        with subprocess.Popen(tune, stdout=subprocess.PIPE, text=True) as search:
            try:
                wait_for((notes / "waiting").exists)
                (lost,) = {n.name[0] for n in notes.glob("* on 1 *")} - {"0"}
                kill_all(second)
                tuning = json.loads(search.communicate(timeout=300)[0])
            finally:
                search.kill()
        wait_for(lambda: not any(b"popcorn_kit" in each for each in commands_with(head)))
    assert search.returncode == 0, tuning
    assert sorted(trial["knobs"]["STEP"] for trial in tuning["trials"]) == list(range(4))
    assert {trial["status"] for trial in tuning["trials"]} <= {"ok", "pruned"}
    assert list(notes.glob(f"{lost} on 0 *"))
    assert (tuning["devices"], "worker-lost" in codes(tuning)) == (2, True)
