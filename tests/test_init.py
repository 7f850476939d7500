"""`pk init`."""

import json
import subprocess
from pathlib import Path

from tests.support.kit import HEADER, pk, write


def test_a_workspace_is_found_from_below_and_its_makefile_checks(workspace, monkeypatch):
    assert pk("init", "--problem", "histogram_v2").returncode == 0
    guide = Path("AGENTS.md").read_text()
    assert ("pk new histogram_v2" in guide, "last benchmark" in guide) == (True, True)
    write("it's $(here)/k.py", "def custom_kernel(", HEADER)
    for name in ("FILE", "ARGS", "PK"):
        monkeypatch.setenv(name, "another program's")
    monkeypatch.delenv("MAKEFLAGS", raising=False)  # the arguments of `make test`
    for arguments in ([], ["FILE=it's $(here)/k.py"]):
        done = subprocess.run(["make", "check", *arguments], capture_output=True, text=True)
        assert (done.returncode, "syntax-error" in done.stdout) == (2, True), done.stderr
    monkeypatch.chdir("it's $(here)")
    assert json.loads(pk("history", "--json").stdout)["total"] == 2


def test_nothing_is_overwritten_or_shadowed():
    mine = [write(f"w/{name}", "mine") for name in ("agents.md", "GNUmakefile", ".gitignore")]
    for written in (["w/.popcorn-kit/.gitignore"], []):
        answer = json.loads(pk("init", "w", "--json").stdout)
        assert (answer["files"], answer["kept"]) == (written, list(map(str, mine)))
    assert {path.read_text() for path in mine} == {"mine"}


def test_bad_input_writes_nothing():
    assert pk("init", "w", "--problem", "typo").returncode == 2
    assert pk("init", write("file", "")).returncode == 2
    assert [path.name for path in Path().iterdir()] == ["file"]
