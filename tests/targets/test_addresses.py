"""Targets' addresses, and the workspace's default target."""

import json
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from popcorn_kit.errors import KitError
from popcorn_kit.targets.addresses import Ray, Ssh, parse_target
from tests.support.kit import pk, write


@pytest.mark.parametrize(
    ("text", "target"),
    [
        (" Local", None),
        ("SSH://My-Box/", Ssh("My-Box")),
        ("ssh://a.b@[::1]:2222/python3.12", Ssh("::1", "a.b", 2222, "python3.12")),
        ("ssh://box/~/my%20env/bin/python", Ssh("box", python="~/my env/bin/python")),
        ("ssh://box//opt/bin/python", Ssh("box", python="/opt/bin/python")),
        ("ray", Ray()),
        ("ray://head", Ray("ray://head:10001")),
    ],
)
def test_targets_are_read(text, target):
    assert parse_target(text) == target


@pytest.mark.parametrize(
    "text",
    ["", "box", "ssh://", "ssh://-oProxyCommand=x", "ssh://-l@box", "ssh://a;b", "ssh://box:99999"],
)
def test_a_bad_target_is_refused_and_not_stored(text):
    for done in (pk("target", text), pk("check", "k.py", "--on", text)):
        assert (done.returncode, "Write local, ssh://" in done.stderr) == (2, True)
    assert not Path(".popcorn-kit").exists()


@given(st.text("ab-@:/~;$`'\" \\!%20\né"))
def test_any_address_is_plain_words_or_a_message(text):
    try:
        target = parse_target(f"ssh://{text}")
    except KitError as error:
        assert str(error).endswith(".")
    else:
        for word in (target.host, target.user or "x"):
            assert shlex.quote(word) == word and word[0] != "-"
        assert shlex.split(target.quoted_python) == [target.python]


def test_the_default_target_is_kept_as_users_save_it():
    def shown():
        return json.loads(pk("target", "--json").stdout)["target"]

    assert shown() == "local"
    pk("target", "ray")
    assert shown() == "ray"
    Path(".popcorn-kit/target").write_bytes(b"\xef\xbb\xbfssh://box\r\n")
    assert shown() == "ssh://box"
    assert "target ssh://box" in pk("doctor").stderr  # the command that confirms it
    write(".popcorn-kit/target", "box")
    assert "`pk target` sets" in pk("doctor").stderr
    assert (pk("target", "local").returncode, shown()) == (0, "local")
