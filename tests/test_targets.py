"""Targets' names, the wire, and how a search shares out its variants."""

import json
import shlex
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from folders import changed
from hypothesis import given
from hypothesis import strategies as st
from support import HEADER, HISTOGRAM, pk, small_problem, write

from popcorn_kit.base.cuda.machine import this_machine
from popcorn_kit.commands.tune import devices
from popcorn_kit.commands.tune.dispatch import dispatch
from popcorn_kit.errors import KitError
from popcorn_kit.model.host import ConnectionLostError
from popcorn_kit.model.result import Environment
from popcorn_kit.model.tuning import Trial
from popcorn_kit.options import Options
from popcorn_kit.source.problem import find_problem
from popcorn_kit.targets.addresses import Ray, Ssh, parse_target
from popcorn_kit.targets.local.host import LocalHost
from popcorn_kit.targets.remote import wire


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
    write(".popcorn-kit/target", "box")
    assert "`pk target` sets" in pk("doctor").stderr
    assert (pk("target", "local").returncode, shown()) == (0, "local")


@given(st.lists(st.text()), st.binary(), st.integers(1, 9))
def test_messages_arrive_whole_after_any_junk_and_in_any_pieces(texts, junk, size):
    calls = [wire.Call("id", "put", (text, None)) for text in texts]
    sent = junk + b"\n" + b"".join(map(wire.to_line, calls))
    pieces = (sent[at : at + size] for at in range(0, len(sent) + size, size))
    received = map(wire.from_line, wire.lines_of(pieces.__next__))
    assert [each for each in received if isinstance(each, wire.Call)] == calls


def gpus(monkeypatch, names, device=None):
    """The lanes of a machine with those GPUs."""

    def open_client(problem, options):
        here = Environment("cuda", names[int(options.device[5:])], "", "2")
        return nullcontext(SimpleNamespace(environment=here, machine=machine))

    machine = replace(this_machine(), visible_gpus=len(names))
    monkeypatch.setattr(LocalHost, "machine", lambda self: machine)
    monkeypatch.setattr(devices, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(devices, "open_client", open_client)
    return devices.DevicePool(Options(device=device), find_problem("grayscale"))


def test_a_search_takes_the_gpus_that_it_is_given_of_one_model(monkeypatch):
    def names_of_devices(found):
        return [lane.options.device for lane in found.alive]

    mixed = gpus(monkeypatch, ["A100", "H100", "H100"])
    assert (names_of_devices(mixed), mixed.findings[0].code) == (["cuda:1", "cuda:2"], "mixed-gpus")
    assert "left out 1 × A100" in mixed.findings[0].message
    assert names_of_devices(gpus(monkeypatch, ["L4"] * 4, "cuda:3,0,3")) == ["cuda:3", "cuda:0"]
    assert names_of_devices(gpus(monkeypatch, ["L4"] * 4, "cuda:2")) == ["cuda:2"]


@given(st.integers(1, 20), st.lists(st.tuples(st.integers(0, 3), st.booleans()), max_size=12))
def test_each_variant_is_reported_once_whatever_is_lost(count, accidents):
    with pytest.MonkeyPatch.context() as monkeypatch:
        fleet = gpus(monkeypatch, ["L4"] * 3)
    safe, reported = fleet.alive[2], []

    def run(lane, options, batch, report):
        after, is_kill = accidents.pop() if lane is not safe and len(accidents) > 1 else (9, False)
        for number, (knobs, _) in enumerate(batch):
            if number == after:
                if is_kill:
                    report(Trial(knobs, "not-run", cause="killed"))
                raise ConnectionLostError("gone")
            report(Trial(knobs, "ok", (1.0,)))

    batch = [({"n": n}, None) for n in range(count)]
    dispatch(fleet, dict.fromkeys(fleet.alive, 3), batch, run, reported.append)
    assert sorted(trial.knobs["n"] for trial in reported) == list(range(count))
    assert {finding.code for finding in fleet.findings} <= {"worker-lost"}


def test_a_problem_for_several_gpus_is_not_split_among_them(monkeypatch):
    gpus(monkeypatch, ["L4"] * 2)
    cases = [{"world_size": 2}]
    problem = find_problem(str(changed(multi_gpu=True, tests=cases, benchmarks=cases)))
    assert [lane.options.device for lane in devices.DevicePool(Options(), problem).alive] == [None]


def test_losing_the_last_device_ends_the_search(monkeypatch):
    def run(*_):
        raise ConnectionLostError("gone")

    fleet = gpus(monkeypatch, ["L4"] * 2)
    with pytest.raises(ConnectionLostError):
        dispatch(fleet, dict.fromkeys(fleet.alive, 1), [({}, None)], run, pytest.fail)


@pytest.mark.gpu
def test_one_warm_python_serves_workers_with_and_without_a_gpu():
    options = write("k.py", HISTOGRAM, HEADER), "--problem", small_problem(), "--json"
    for device in ("cpu", "cuda", "cpu"):
        (result,) = json.loads(pk("diff", *options, "--device", device).stdout)["results"]
        assert (result["verdict"], result["environment"]["device"]) == ("pass", device)


def test_a_search_on_two_devices_of_this_machine_finds_the_winner(monkeypatch):
    monkeypatch.setattr(
        devices, "_offered", lambda options: [devices.Device(options, 2) for _ in "12"]
    )
    text = f"OFF = 0  # %CHOICE% OFF off 0,1,2,3\n{HISTOGRAM.rstrip()} + OFF\n"
    options = "--problem", small_problem(), "--device", "cpu", "--official", "--rounds", 3
    tuning = json.loads(pk("tune", write("k.py", text, HEADER), *options, "--json").stdout)
    wrong = sorted(each["knobs"]["OFF"] for each in tuning["trials"] if each["status"] == "wrong")
    assert (wrong, tuning["devices"], tuning["best"]["knobs"]) == ([1, 2, 3], 2, {"OFF": 0})
