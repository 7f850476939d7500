"""An empty variable never means the default server or account."""

import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from popcorn_kit.leaderboard import account
from tests.support.kit import HEADER, HISTOGRAM, pk, write

SUBMIT, MODAL = ("submit", "k.py", "--no-check"), ("doctor", "--on", "modal://T4")


def needing(package, *values):
    return pytest.param(*values, marks=pytest.mark.skipif(not find_spec(package), reason=package))


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("POPCORN_API_URL", SUBMIT),
        ("POPCORN_API_URL", ("boards",)),
        ("POPCORN_API_URL", ("login", "--no-browser", "--wait", "0")),
        ("HOME", SUBMIT),
        ("RAY_ADDRESS", ("doctor", "--on", "ray")),
        needing("modal", "MODAL_SERVER_URL", MODAL),
        needing("modal", "MODAL_CONFIG_PATH", MODAL),
        needing("modal", "MODAL_PROFILE", MODAL),
        needing("modal", "MODAL_ENVIRONMENT", MODAL),
        needing("modal", "MODAL_TOKEN_ID", MODAL),
    ],
)
@pytest.mark.parametrize("value", ["", " "])
def test_it_is_refused_before_any_request(server, monkeypatch, name, command, value):
    # Should the refusal ever break, the defaults must not be the real ones.
    monkeypatch.setattr(account, "DEFAULT_URL", server.url)
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(__spec__=find_spec("json")))
    write("k.py", HISTOGRAM, HEADER)
    monkeypatch.setenv(name, value)
    done = pk(*command)
    assert (done.returncode, server.requests) == (2, [])
    assert f"{name} is set but empty" in done.stderr
