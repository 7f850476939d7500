"""A closed pipe, a full disk and a read-only folder lose no run, and fail no kernel."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.fake_host import returning
from tests.support.kit import FAKE_PK, HEADER, HISTOGRAM, PK, pk, write
from tests.support.problems import small_problem


def runs():
    return json.loads(pk("history", "--json").stdout)["total"]


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_run_is_recorded_though_its_reader_has_gone(flags):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*FAKE_PK, "check", write("k.py", returning(), HEADER), *flags]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr, runs()) == (141, "", 1)


@pytest.mark.parametrize("redirection", [">&-", ">/dev/full"])
def test_an_unusable_stdout_gets_one_line(redirection):
    command = ["sh", "-c", f'"$@" {redirection}', "sh", *PK, "history", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "output" in done.stderr) == (2, 1, True)


def test_ctrl_c_during_the_imports_is_silent():
    program = """
import runpy, sys
class Interrupting:
    def find_spec(name, *_):
        if name == "typer": raise KeyboardInterrupt
sys.meta_path.insert(0, Interrupting)
runpy.run_module("popcorn_kit", run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")


def test_a_disk_that_fills_during_a_build_is_no_failure(tmp_path, monkeypatch):
    script = 'case "$*" in *main.cpp*) echo "No space left on device" >&2; exit 1;; esac\n'
    compiler = write(tmp_path / "c++", f'#!/bin/sh\n{script}exec c++ "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    text = "from torch.utils.cpp_extension import load_inline\n"
    text += "load_inline('full', 'int x;', no_implicit_headers=True, is_python_module=False)\n"
    done = pk("check", write("k.py", text + HISTOGRAM, HEADER))
    assert (done.returncode, "A disk is full" in done.stderr, runs()) == (2, True, 0)


@pytest.mark.parametrize(
    "command", ["problems new deep/rows", "new grayscale --lang cuda -o deep/k.py"]
)
def test_a_disk_that_fills_leaves_nothing_half_made(command, monkeypatch):
    room, write_bytes = [1], Path.write_bytes

    def until_full(path, content):
        if not room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        room.pop()
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", until_full)
    done = pk(*command.split())
    assert (done.returncode, "No space left" in done.stderr, os.listdir()) == (2, True, [])  # noqa: PTH208


def test_a_diff_is_shown_though_its_map_cannot_be_saved(monkeypatch):
    monkeypatch.setenv("POPCORN_KIT_HOME", str(write("a file", "") / "state"))
    file = write("k.py", HISTOGRAM.rstrip() + " + 1\n", HEADER)
    done = pk("diff", file, "--problem", small_problem())
    assert (done.returncode, "wrong-values" in done.stdout) == (1, True)
    assert "not saved" in done.stderr


def test_a_subfolder_shares_the_workspaces_state(host, monkeypatch):
    file = write("first/deep/k.py", returning(), HEADER)
    pk("check", file)
    monkeypatch.chdir(file.parent)
    pk("check", "k.py")
    assert (runs(), Path(".popcorn-kit").exists()) == (2, False)


def test_includes_that_nest_too_deeply_are_refused():
    for n in range(1500):
        write(f"h{n}.cuh", f'#include "h{n + 1}.cuh"\n')
    text = 'from pathlib import Path\nS = Path(__file__).with_name("h0.cuh").read_text()\n'
    done = pk("pack", write("k.py", text + HISTOGRAM, HEADER), "--no-check")
    assert (done.returncode, "more than 200 deep" in done.stdout) == (1, True)


def test_a_search_goes_on_though_nobody_reads_its_progress():
    reader, writer = os.pipe()
    os.close(reader)
    file = write("k.py", "N = 1  # %CHOICE% N n 1,2\n" + returning("N"), HEADER)
    done = subprocess.run([*FAKE_PK, "tune", file, "--rounds", "3"], stderr=writer)
    os.close(writer)
    assert (done.returncode, runs()) == (0, 1)
