"""`pk login`, and the file that is shared with popcorn-cli."""

import base64
import errno
import json
import re
import stat
import webbrowser
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from popcorn_kit.cli.shared import console
from tests.support.kit import pk
from tests.support.leaderboard import NEW_ID, USER_ID, submit

PROBE = "GET /user/submissions"


@pytest.fixture
def file(home):
    return home / ".popcorn.yaml"


def confirm_later(server, file):
    """The browser finishes after the first poll, and an outage follows."""
    before = file.exists() and file.read_bytes()

    def confirm(reply):
        assert (file.exists() and file.read_bytes()) == before
        server.ids = {NEW_ID}
        return reply

    server.fault(PROBE, confirm, *[None, (429, b"")] * 2)


def state_in(text):
    address = urlsplit(re.search(r"https://\S+", text)[0])
    state = parse_qs(address.query)["state"][0]
    return address.hostname, json.loads(base64.urlsafe_b64decode(state + "=="))


def test_a_first_login_is_saved_privately_once_it_works(server, file):
    file.unlink()
    assert "Run `pk login`" in submit()[1]["error"]
    confirm_later(server, file)
    done = pk("login", "Discord", "--json")
    assert json.loads(done.stdout)["new"]
    assert state_in(done.stderr) == ("discord.com", {"cli_id": NEW_ID, "is_reset": False})
    assert file.read_text() == f"cli_id: {NEW_ID}\n"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert submit()[0] == 0
    assert NEW_ID not in done.stdout + done.stderr
    files = [
        path for folder in (Path(), file.parent) for path in folder.rglob("*") if path.is_file()
    ]
    assert [path for path in files if NEW_ID.encode() in path.read_bytes()] == [file]


def test_a_working_login_is_replaced_only_when_asked_and_confirmed(server, file, monkeypatch):
    file.rename(target := file.with_name("dotfile"))
    file.symlink_to(target)
    target.write_text(before := f"cli_id: {USER_ID}\ntheme: dark\n")
    assert "already" in pk("login").stdout
    assert not server.seen("GET /auth")
    done = pk("login", "--reset", "--wait", 0)
    assert (done.returncode, file.read_text()) == (1, before)
    assert "without --reset" in done.stderr

    opened = []
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setattr(console.err, "_force_terminal", True)
    monkeypatch.setattr(webbrowser, "open", lambda address: not opened.append(address))
    confirm_later(server, file)
    assert "https://" not in pk("login", "--reset").stderr
    assert state_in(opened[0]) == ("github.com", {"cli_id": NEW_ID, "is_reset": True})
    assert yaml.safe_load(target.read_text()) == {"cli_id": NEW_ID, "theme": "dark"}
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_a_file_that_is_mounted_is_written_in_place(server, file, monkeypatch):
    def busy(*_):
        raise OSError(errno.EBUSY, "Device or resource busy")

    monkeypatch.setattr(Path, "replace", busy)
    file.write_text(f"cli_id: {USER_ID}\ntheme: dark\n")
    server.ids = {NEW_ID}
    assert pk("login", "--reset").returncode == 0
    assert file.read_text() == f"cli_id: {NEW_ID}\ntheme: dark\n"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_stale_login_stops_a_submission_but_not_a_public_ranking(server):
    server.ids.clear()
    code, answer = submit()
    assert code == 1 and "Run `pk login`" in answer["error"]
    assert pk("rank", "histogram_v2").returncode == 0


@pytest.mark.parametrize(
    "saved",
    [
        f"\ufeffcli_id: {USER_ID}\r\n".encode(),
        f"---\r\n# mine\r\ncli_id: ' {USER_ID} '\r\n".encode("utf-16"),
    ],
)
def test_the_file_as_editors_save_it(server, file, saved):
    file.write_bytes(saved)
    assert pk("submissions").returncode == 0
    assert server.requests[0].cli_id == USER_ID


@pytest.mark.parametrize(
    "form",
    [
        "cli_id:{}",
        "cli_id: [{}",
        "cli_id: {}\0",
        "cli_id: {} é",
        "CLI_ID: {}",
        "cli_id: !!bool {}",
        "{}" * 2000,
    ],
    ids=lambda form: form[:12],
)
def test_a_broken_file_is_named_but_never_quoted_or_replaced_unasked(server, file, form):
    file.write_text(text := form.replace("{}", USER_ID))
    for command in ("submissions", "login"):
        done = pk(command)
        assert (done.returncode, file.read_text()) == (2, text)
        assert str(file) in done.stderr and USER_ID[:8] not in done.stderr
    server.ids.add(NEW_ID)
    assert pk("login", "--force").returncode == pk("submissions").returncode == 0
