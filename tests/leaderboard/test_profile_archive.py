"""The profiles that the server sends."""

import json
import re
import zipfile
from pathlib import Path

import pytest

from popcorn_kit.leaderboard import profile_archive
from tests.support.job_endings import last_event, zipped
from tests.support.kit import HEADER, HISTOGRAM, pk, write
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


@pytest.mark.parametrize(
    ("flags", "index"), [([], [b"5"]), (["--case", "size=1310720"], [b"0"]), (["--case=all"], [])]
)
def test_one_benchmark_is_profiled(server, flags, index):
    assert submit("--mode", "profile", *flags)[0] == 0
    (post,) = server.seen("POST /profile/histogram_v2/H100")
    assert re.findall(rb'"benchmark_index"\s+(\d+)', post.body) == index


def test_kernels_are_chosen_or_nothing_is_submitted(server):
    flags = "--kernel", "late_.*", "--launches", "30"
    assert submit(*flags)[0] == submit("--mode", "profile", "--launches", "0")[0] == 2
    assert submit("--mode", "profile", *flags)[0] == 0
    sent = re.findall(rb'"(ncu_\w+)"\s+(\S+)', server.seen("POST")[0].body)
    assert sent == [(b"ncu_kernel_name", b"regex:late_.*"), (b"ncu_launch_count", b"30")]
    server.has_profile_route = False
    code, answer = submit("--mode", "profile", *flags)
    assert (code, len(server.stored)) == (1, 1)
    assert "Drop --kernel" in answer["submission"]["reason"]


def test_a_case_must_be_one_benchmark(server):
    for flags in (["--mode", "profile", "--case", "size=48"], ["--case", "size=1310720"]):
        assert (submit(*flags)[0], server.seen("POST")) == (2, [])


def test_a_server_without_the_route_for_profiles_gets_one_submission(server):
    server.has_profile_route = False
    assert (submit("--mode", "profile")[0], len(server.stored)) == (0, 1)
    assert server.seen("POST")[-1].path == "/histogram_v2/H100/profile"


@pytest.mark.parametrize("gpu", ["NVIDIA", "B200_Nebius", "L4x4", "MI300"])
def test_a_gpu_that_the_route_for_profiles_refuses_gets_one_submission(server, gpu):
    server.boards[0]["gpu_types"] = [gpu]
    assert (submit("--mode", "profile", "--gpu", gpu)[0], len(server.stored)) == (0, 1)
    assert server.seen("POST")[-1].path == f"/histogram_v2/{gpu}/profile"


def test_no_quota_is_spent_on_a_profile_of_several_gpus(server):
    server.boards[0]["gpu_types"] = ["L4x4"]
    server.boards[0]["task"]["multi_gpu"] = True
    code, answer = submit("--mode", "profile", "--gpu", "L4x4")
    assert (code, server.seen("POST")) == (2, [])
    assert "cannot profile a board that runs on several GPUs" in answer["error"]


@pytest.mark.parametrize("marks_range", [False, True])
def test_an_evaluator_without_an_nvtx_range_is_warned_of(server, marks_range):
    server.boards[0]["task"]["files"]["eval.py"] += "nvtx.range()" * marks_range
    done = pk("submit", write("k.py", HISTOGRAM, HEADER), "--no-check", "--mode", "profile")
    assert ("marks no NVTX range" in done.stderr) != marks_range


def test_looking_a_job_up_gives_no_pass_without_its_profile(server):
    def verdict(number):
        answer = json.loads(pk("submissions", "follow", number, "--json").stdout)
        return answer["verdict"], answer["next"]

    server.waits = []
    whole = submit("--mode", "profile")[1]["submission"]["id"]
    server.trace = "damaged"
    damaged = submit("--mode", "profile", text=f"{HEADER}{HISTOGRAM}#")[1]["submission"]["id"]
    verdicts = map(verdict, (whole, damaged, server.store(mode="profile")))
    assert list(verdicts) == [("pass", None), ("fail", None), ("unknown", None)]
