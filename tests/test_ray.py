"""--on ray, on a real cluster of two nodes without GPUs."""

import json
import secrets
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
from remotes import can_isolate, kill_all, only_loopback, processes_with, ray_cluster
from support import HEADER, HISTOGRAM, PK, small_problem, wait_for, write

pytestmark = pytest.mark.skipif(
    not (find_spec("ray") and can_isolate()), reason="needs Ray and a network namespace"
)
# Each variant says where it was imported. On the second node, the chosen ones then wait.
SEARCHED = """
import os, pathlib, time
STEP = 0  # %RANGE% STEP step 0:7:1
NOTES, NODE = pathlib.Path({!r}), os.environ["TEST_NODE"][-1]
(NOTES / f"{{STEP}} on {{NODE}} in {{os.getpid()}}").touch()
if STEP and NODE == (NOTES / "victim").read_text():
    (NOTES / "waiting").touch()
    time.sleep(600)
"""


def test_a_search_over_two_nodes_survives_the_loss_of_one(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    notes = write("notes/victim", "1").parent.absolute()
    file = write("k.py", SEARCHED.format(str(notes)) + HISTOGRAM, HEADER)
    options = ["--problem", small_problem(), "--json"]
    with only_loopback() as inside, ray_cluster(inside) as (head, second):
        check = [*inside, *PK, "diff", write("right.py", HISTOGRAM, HEADER), *options]
        done = subprocess.run(
            [*check, "--on", "ray://127.0.0.1:10001"], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr

        done = subprocess.run([*check, "--on", "ray://127.0.0.1:9"], capture_output=True, text=True)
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

        def agents():
            commands = (Path(f"/proc/{pid}/cmdline") for pid in processes_with(head))
            return [
                each for each in commands if each.exists() and b"popcorn_kit" in each.read_bytes()
            ]

        wait_for(lambda: not agents())
    assert search.returncode == 0, tuning
    assert sorted(trial["knobs"]["STEP"] for trial in tuning["trials"]) == list(range(8))
    assert {trial["status"] for trial in tuning["trials"]} <= {"ok", "pruned"}
    assert list(notes.glob(f"{lost} on 0 *"))
    assert (tuning["devices"], "worker-lost" in [f["code"] for f in tuning["findings"]]) == (
        2,
        True,
    )
