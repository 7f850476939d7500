"""Driving the real command from tests."""

import io
import json
import signal
import subprocess
import sys
import textwrap
import time
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import pytest
import typer.main

from popcorn_kit.base.cuda.toolchain import find_tool, nvidia_driver
from popcorn_kit.cli import main

ROOT = Path(__file__).resolve().parents[2]
PK = [sys.executable, "-m", "popcorn_kit"]
FAKE_PK = [sys.executable, "-m", "tests.support.fake_host"]
HEADER = "#!POPCORN leaderboard histogram_v2\n#!POPCORN gpu H100\n"
HISTOGRAM = "def custom_kernel(data):\n    return data[0].bincount(minlength=256)\n"

_driver = nvidia_driver()
HAS = {"nvcc": bool(find_tool("nvcc")), "triton": bool(find_spec("triton"))}
HAS["gpu"] = bool(_driver and _driver.gpus) and HAS["nvcc"]


# Typer builds every command at each start, which takes longer than most commands here do.
_built_once = cache(typer.main.get_command)


def pk(*arguments, **options):
    """In this process, whose fork server saves each test an import of torch.

    With `options` for subprocess.run, it is a program of its own.
    """
    command = [*PK, *map(str, arguments)]
    if options:
        done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
        assert "popcorn_kit/cli" not in done.stderr, done.stderr  # never a traceback of the kit's
        return done
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in "12")
    with (
        patch.object(typer.main, "get_command", _built_once),
        patch.multiple(sys, argv=command[2:], stdout=stdout, stderr=stderr),
        pytest.raises(SystemExit) as end,
    ):
        main()
    printed = (each.buffer.getvalue().decode() for each in (stdout, stderr))
    return subprocess.CompletedProcess(command, end.value.code or 0, *printed)


def start(*arguments, program=PK, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job ignores SIGINT, and would pass that on to the kit.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen([*program, *map(str, arguments)], **pipes, **options)
    finally:
        signal.signal(signal.SIGINT, before)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def pk_json(*arguments):
    """The exit code and the only result."""
    done = pk(*arguments, "--json")
    document = json.loads(done.stdout)
    assert "results" in document, document
    (result,) = document["results"]
    return done.returncode, result


def write(name, text, header=""):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((header + textwrap.dedent(text).lstrip("\n")).encode())
    return path


def codes(result, severity=None):
    return [f["code"] for f in result["findings"] if severity in (None, f["severity"])]


def finding(result, code):
    assert code in codes(result), result["findings"]
    return result["findings"][codes(result).index(code)]
