"""A Mac as the laptop: the kit with Linux's own calls and CUDA taken away."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from popcorn_kit import __main__
from popcorn_kit.base import linux
from tests.support.kit import HEADER, HISTOGRAM, ROOT, codes, pk, write
from tests.support.problems import small_problem

LINUX_ONLY = re.compile(r"/proc\b|/sys/|sched_[gs]et|\bwaitid|SEQPACKET|epoll|select\.poll|memfd")


def test_what_only_linux_has_is_in_one_file():
    files = (ROOT / "popcorn_kit").rglob("*.py")
    assert [path.name for path in files if LINUX_ONLY.search(path.read_text())] == ["linux.py"]


def test_a_childs_end_and_a_sessions_members_are_found_without_linux(monkeypatch):
    monkeypatch.setattr(linux, "IS_LINUX", False)
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as child:
        assert linux.session_members(child.pid) == [child.pid]
        child.kill()
        assert (linux.exit_status(child.pid), linux.session_members(child.pid)) == (-9, [])


@pytest.mark.long
def test_from_a_starter_to_the_leaderboard_and_a_report(server, kept_alive, monkeypatch):
    def on_a_mac(*arguments):
        done = pk(*arguments, "--json", check=False)
        return done.returncode, json.loads(done.stdout)

    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/support/like_a_mac"), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_HOME", "/nowhere")
    problem = "--problem", small_problem(edge_cases={})
    assert on_a_mac("new", "histogram_v2", "--lang", "cuda", "-o", "c.py")[0] == 0
    status, packed = on_a_mac("pack", "c.py", *problem)
    assert (status, codes(packed["results"][0])) == (3, ["missing-dependency"])
    assert Path(packed["output"]).exists()
    assert on_a_mac("submit", "c.py", "--no-check")[1]["verdict"] == "pass"
    on_linux = f"exec:env -u PYTHONPATH {sys.executable}"
    file = write("k.py", HISTOGRAM, HEADER)
    assert on_a_mac("check", file, *problem, "--no-bench", "--on", on_linux)[0] == 0
    assert (on_a_mac("history")[1]["total"], on_a_mac("report")[0]) == (2, 0)


def test_windows_is_pointed_to_wsl(monkeypatch, capsys):
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="2"):
        patch.setattr(sys, "platform", "win32")
        __main__.main()
    assert "WSL" in capsys.readouterr().err
