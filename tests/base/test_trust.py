"""A workspace that came with a clone runs nothing, and redirects no write."""

import io
import json
import os
import pty
import shlex
import shutil
import sqlite3
import struct
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from popcorn_kit.base.files import write_atomically
from popcorn_kit.targets import resolve
from tests.support.fake_host import returning
from tests.support.kit import HEADER, PK, pk, pk_json, write

TARGET = "exec:sh -c 'touch ran'"


def confirm(refusal):
    """Run the command that a refusal names."""
    assert refusal.returncode == 2
    words = shlex.split(refusal.stderr.partition("If you trust it, run: ")[2])
    start = next(n for n, word in enumerate(words) if word in ("target", "problems"))
    assert pk(*words[start:]).returncode == 0


def as_clone(monkeypatch):
    """Go to a copy of the workspace, for which this user has chosen nothing."""
    monkeypatch.chdir(shutil.copytree(".", "../a clone", symlinks=True))


@pytest.fixture
def victim(tmp_path):
    """An empty file, alone in a folder outside the workspace. Both must stay so."""
    yield (file := write(tmp_path / "elsewhere/victim", ""))
    assert (list(file.parent.iterdir()), file.read_bytes()) == ([file], b"")


@pytest.mark.parametrize("target", [TARGET, "ssh://box", "modal://H100", "ray"])
def test_no_command_uses_a_target_that_was_not_chosen(target, monkeypatch):
    monkeypatch.setattr(resolve, "_remote_hosts", lambda address: pytest.fail("it connected"))
    write(".popcorn-kit/target", target)
    write("k.py", returning(), HEADER)
    names = "check", "bench", "diff", "profile", "asm", "tune", "pack", "submit"
    commands = [f"{name} k.py" for name in names]
    for command in (*commands, "compare k.py k.py", "doctor", "problems histogram_v2"):
        done = pk(*command.split(), "--json")
        assert done.returncode == 2
        assert json.loads(done.stdout)["error"].endswith(shlex.join(["target", target]))
    assert json.loads(pk("target", "--json").stdout)["confirmed"] is False


def test_a_choice_holds_for_one_workspace_and_one_value(host, monkeypatch):
    write(".popcorn-kit/target", TARGET)
    assert pk("problems").returncode == 0
    status, result = pk_json("check", write("k.py", returning(), HEADER), "--on", "local")
    assert (status, result["target"]) == (0, None)
    confirm(pk("doctor"))
    assert not Path("ran").exists()
    pk("doctor")
    Path("ran").unlink()
    write(".popcorn-kit/target", f"{TARGET} more")
    assert "not chosen" in pk("doctor").stderr
    write(".popcorn-kit/target", TARGET)
    as_clone(monkeypatch)
    assert "not chosen" in pk("doctor").stderr and not Path("ran").exists()


def test_a_terminal_is_asked_once():
    write(".popcorn-kit/target", TARGET)
    ours, theirs = pty.openpty()
    with io.FileIO(ours, "r+") as terminal, io.FileIO(theirs):
        for reply, has_run in ((b"\n", False), (b"y\n", True)):
            terminal.write(reply)
            subprocess.run([*PK, "doctor"], stdin=theirs, stderr=theirs, timeout=120)
            assert Path("ran").exists() == has_run
        assert b"touch ran" in os.read(ours, 4096)
    assert "not chosen" not in pk("doctor").stderr


def test_a_run_on_another_target_says_which(host, monkeypatch):
    monkeypatch.setattr(resolve, "_remote_hosts", lambda address: [host])
    pk("target", "ssh://box")
    write("k.py", returning(), HEADER)
    for command in ("check k.py", "bench k.py", "compare k.py k.py"):
        assert "through ssh://box" in pk(*command.split()).stdout
        for flag in ("--json", "--brief"):
            results = json.loads(pk(*command.split(), flag).stdout)["results"]
            assert results[0]["target"] == "ssh://box"
    assert "through ssh://box" in pk("history", "show", 1).stdout
    for command in ("doctor", "problems histogram_v2"):
        assert "ssh://box" in pk(*command.split()).stdout
        assert json.loads(pk(*command.split(), "--json").stdout)["target"] == "ssh://box"


def test_added_problems_wait_for_a_choice_and_none_is_lost(host, monkeypatch):
    for name in ("first", "second"):
        pk("problems", "new", name)
    as_clone(monkeypatch)
    stored = Path(".popcorn-kit/problems.json").read_bytes()
    listing = json.loads(pk("problems", "--json").stdout)
    assert len(listing["errors"]) == 2 and "first" not in str(listing["problems"])
    assert pk("check", write("k.py", returning(), HEADER)).returncode == 0
    write("own.py", returning(), "#!POPCORN leaderboard first\n")
    host.workers.clear()
    for command in ("check own.py", "check k.py --problem first", "problems first", "new first"):
        refusal = pk(*command.split())
        assert "not chosen" in refusal.stderr
    assert not host.workers
    confirm(refusal)
    assert (pk("new", "first").returncode, pk("new", "second").returncode) == (0, 2)
    assert Path(".popcorn-kit/problems.json").read_bytes() == stored


def test_a_folder_does_not_take_the_place_of_an_added_problem(tmp_path):
    pk("problems", "new", tmp_path / "own")
    shutil.copytree(tmp_path / "own", "own")
    assert "both an added problem and a path" in pk("problems", "own").stderr
    assert pk("new", "./own").returncode == 0


def test_a_cloned_checkouts_config_is_not_obeyed(tmp_path, monkeypatch):
    def git(folder, *words):
        user = "-c", "user.name=test", "-c", "user.email=test@localhost"
        subprocess.run(["git", "-C", folder, *user, *words], check=True, capture_output=True)

    pk("problems", "new", origin := tmp_path / "origin")
    for words in (["init"], ["add", "."], ["commit", "-m", "first"]):
        git(origin, *words)
    assert pk("problems", "add", origin.as_uri()).returncode == 0
    as_clone(monkeypatch)
    (checkout,) = Path(".popcorn-kit/checkouts").iterdir()
    ran = tmp_path / "ran"
    git(checkout, "config", "remote.origin.uploadpack", f"touch {ran}; git-upload-pack")
    refusal = pk("problems", "add", origin.as_uri())
    assert not ran.exists()
    confirm(refusal)
    assert pk("problems", "add", origin.as_uri()).returncode == 0 and ran.exists()


@pytest.mark.parametrize(
    ("link", "command"),
    [
        (".popcorn-kit/report.html", "report"),
        (".popcorn-kit/history.db", "check k.py"),
        (".popcorn-kit/history.db-journal", "check k.py"),
        (".popcorn-kit/target", "target ray"),
        (".popcorn-kit/problems.json", "problems new own"),
        (".popcorn-kit/problems.json.lock", "problems new own"),
        (".popcorn-kit/checkouts/", "problems add file:///absent"),
        (".popcorn-kit/boards/", "pull histogram_v2"),
        (".popcorn-kit/boards/histogram_v2/", "pull histogram_v2"),
        (".popcorn-kit/diffs/", "diff wrong.py --case size=5120"),
        (".popcorn-kit/profiles/", "profile k.py"),
        (".popcorn-kit/", "check k.py"),
        (".popcorn-kit/", "init"),
        ("k_packed.py", "pack k.py --force"),
        ("histogram_v2_torch.py", "new histogram_v2 --force"),
    ],
)
def test_no_write_follows_a_link(link, command, victim, request):
    request.getfixturevalue({"pull": "server", "diff": "workspace"}.get(command[:4], "host"))
    write("k.py", returning(), HEADER)
    write("wrong.py", "def custom_kernel(data):\n    return data[1].zero_()\n", HEADER)
    Path(link).parent.mkdir(parents=True, exist_ok=True)
    Path(link).symlink_to(victim.parent if link.endswith("/") else victim)
    done = pk(*command.split())
    assert f"{Path(link)}: it is a link" in done.stdout + done.stderr


def test_a_state_folder_that_the_user_names_may_be_a_link(host, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    Path(".popcorn-kit").symlink_to(tmp_path / "scratch")
    monkeypatch.setenv("POPCORN_KIT_HOME", ".popcorn-kit")
    assert pk_json("check", write("k.py", returning(), HEADER))[1]["run"] == 1


def test_a_link_in_a_drafts_place_is_not_followed(victim):
    Path(f".page.{os.getpid()}").symlink_to(victim)
    write_atomically(Path("page"), b"text")
    assert Path("page").read_bytes() == b"text"


def test_a_cloned_journal_deletes_nothing(host, tmp_path):
    pk("check", write("k.py", returning(), HEADER))
    other = write(tmp_path / "other", "the user's")
    with closing(sqlite3.connect(".popcorn-kit/history.db")) as store:
        (pages,), (size,) = (
            store.execute(f"PRAGMA page_{n}").fetchone() for n in ("count", "size")
        )
    mark, name = bytes.fromhex("d9d505f920a163d7"), bytes(other)
    header = (mark + struct.pack(">5I", 0, 0, pages, 512, size)).ljust(512, b"\0")
    ending = bytes(4) + name + struct.pack(">2I", len(name), sum(name)) + mark
    Path(".popcorn-kit/history.db-journal").write_bytes(header + ending)
    done = pk("history")
    assert other.exists() and "history.db-journal is another program's" in done.stderr
