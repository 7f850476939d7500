"""The profiles that the server sends."""

import zipfile
from pathlib import Path

import pytest

from popcorn_kit.commands.submit import profile_archive
from tests.support.job_endings import last_event, zipped
from tests.support.kit import HEADER, HISTOGRAM
from tests.support.leaderboard import event, submit


def test_profiles_are_unpacked(server):
    code, answer = submit("--mode", "profile", "-o", "my profile")
    contents = {name: Path(name).read_text() for name in answer["submission"]["files"]}
    report, trace = "my profile/case-0/report.txt", "my profile/case-0/trace/run.ncu-rep"
    assert (code, contents) == (0, {report: "busy???", trace: "counters"})


@pytest.mark.parametrize(
    ("trace", "reason"),
    [
        (zipped({"../../../k.py": "gone"}), "outside its folder"),
        (zipped({"..\\..\\k.py": "gone"}), "outside its folder"),
        (zipped({"zeros": bytes(2000)}), "it has over"),
        (zipped({"a": "a" * 100})[:60], "not a zip file"),
        ("é", "ASCII"),
        (zipped({"a": "a"}, zipfile.ZIP_BZIP2), "another method"),
    ],
    ids=range(6),
)
def test_a_bad_profile_writes_nothing_but_its_report(server, monkeypatch, trace, reason):
    monkeypatch.setattr(profile_archive, "MAX_UNPACKED_BYTES", 1000)
    server.trace = trace
    code, answer = submit("--mode", "profile", "-o", "out")
    assert code == 1 and reason in answer["submission"]["reason"]
    assert [path.name for path in Path("out").rglob("*") if path.is_file()] == ["report.txt"]
    assert Path("k.py").read_text() == HEADER + HISTOGRAM


def test_a_profile_that_was_lost_with_the_connection_is_no_pass(server):
    server.fault("POST", lambda reply: None)
    code, answer = submit("--mode", "profile")
    assert code == 1 and "its profiles were lost" in answer["submission"]["reason"]


def test_each_case_needs_its_profile(server):
    kind, data = last_event("profile", "pass", server.trace)
    data["results"][0]["runs"]["profile.1"] = {"run": {"success": True, "passed": True}}
    server.fault("POST", (200, event(kind, data)))
    code, answer = submit("--mode", "profile")
    assert code == 1 and "no profile of case 1" in answer["submission"]["reason"]
