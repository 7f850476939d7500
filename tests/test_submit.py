"""`pk submit`: what is sent, and what counts as a pass."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.fake_host import returning
from tests.support.kit import HEADER, HISTOGRAM, ROOT, codes, pk, write
from tests.support.leaderboard import board, entry, error, event, submit
from tests.support.problems import small_problem

RANKED = "--mode", "leaderboard"
REPLAYS = """
import sys
def custom_kernel(data):
    return data[1] if sys.argv[1] == "benchmark" else data[0].bincount(minlength=256)
"""


@pytest.mark.parametrize("mode", ["test", "benchmark", "leaderboard", "profile"])
def test_a_pass_is_one_upload_of_the_packed_file(server, mode):
    saved = "\ufeff#!POPCORN gpus b200 H100\r\n" + HISTOGRAM.replace("\n", "\r\n")
    code, answer = submit("--mode", mode.upper(), "--problem", "histogram_v2", text=saved)
    assert (code, answer["verdict"], answer["next"]) == (0, "pass", None)
    (post,) = server.seen("POST")
    path = "/profile/histogram_v2/B200" if mode == "profile" else f"/histogram_v2/B200/{mode}"
    assert post.path.endswith(path)
    pk("pack", "k.py", "--problem", "histogram_v2", "--no-check")
    packed, job = Path("k_packed.py").read_text(), answer["submission"]
    assert server.stored[job["id"]]["code"] == packed
    assert server.stored[job["id"]]["file_name"] == "submission.py"
    assert job["upload_sha256"] == hashlib.sha256(packed.encode()).hexdigest()


@pytest.mark.parametrize(
    ("mode", "ending", "reason"),
    [
        ("test", "wrong", "failed on 1 of 2 cases"),
        ("test", "crash", "exit code 1"),
        ("test", "crash-at-exit", "exit code -11"),
        ("test", "timeout", "time limit"),
        ("test", "runner-down", "the machine went away"),
        ("test", "launcher-error", "no machine could be started"),
        ("profile", "crash", "exit code 1"),
        ("profile", "hacked", "hacked, for POINTER_REPLAY"),
        ("benchmark", "wrong", "failed on 1 of 2 cases"),
        ("benchmark", "crash", "exit code 1"),
        ("benchmark", "crash-at-exit", "exit code -11"),
        ("benchmark", "timeout", "time limit"),
        ("benchmark", "runner-down", "there is no result"),
        ("benchmark", "launcher-error", "no machine could be started"),
        ("benchmark", "worker-died", "the worker is gone"),
        ("benchmark", "timed-out", "30 minutes"),
        ("benchmark", "hacked", "hacked, for POINTER_REPLAY"),
        ("leaderboard", "wrong", "The test run failed on 1"),
        ("leaderboard", "crash", "The test run ended with exit code 1"),
        ("leaderboard", "crash-at-exit", "exit code -11"),
        ("leaderboard", "secret-wrong", "The secret test run failed"),
        ("leaderboard", "secret-runner-down", "not valid for the ranking"),
    ],
)
def test_every_other_ending_fails(server, mode, ending, reason):
    server.ending = ending
    code, answer = submit("--mode", mode)
    assert code == 1
    assert reason in answer["submission"]["reason"]
    assert (answer["submission"]["score_us"], len(server.seen("POST"))) == (None, 1)


@pytest.mark.parametrize("ending", ["secret-wrong", "secret-runner-down", "crash-at-exit"])
def test_succeeded_does_not_prove_a_ranked_entry(server, ending):
    server.ending, server.waits = ending, []
    server.fault("GET /user/submissions/", lambda r: (200, r[1] | {"job": {"status": "succeeded"}}))
    assert submit(*RANKED)[0] == 1


def test_a_failed_test_shows_its_cases_and_the_traceback_with_the_users_line(server):
    file, server.ending = write("k.py", HISTOGRAM), "wrong"
    flags = file, "--no-check", "--problem", "histogram_v2"
    shown = pk("submit", *flags).stdout
    assert "pass  seed: 0; size: 64\n    fail  seed: 1; size: 64\n" in shown
    assert "3 differ" in shown and "at 5: 1 vs 2" in shown
    server.ending = "crash"
    for more in ((), ("--mode", "benchmark"), ("--mode", "benchmark", "--logs"), RANKED):
        shown = pk("submit", *flags, *more).stdout
        assert "line 4 [k.py:2], in custom_kernel\n      KeyError: 7" in shown
    assert "KeyError: 7" in pk("submissions", "show", server.store(mode="benchmark")).stdout


def test_a_server_that_keeps_no_logs_of_queued_jobs_is_asked_for_them_in_another_way(server):
    server.has_diagnostics = False
    assert submit(*RANKED)[0] == 0
    server.ending = "crash"
    for mode, advice in (("benchmark", "--mode benchmark --logs"), ("leaderboard", "--mode test")):
        code, answer = submit("--mode", mode)
        assert code == 1 and advice in answer["submission"]["reason"]
        assert "KeyError: 7" in submit(*advice.split())[1]["submission"]["phases"][0]["stderr"]


def test_an_entry_that_ranks_passes_though_its_test_run_crashed_at_exit(server):
    def with_crash(reply):
        test = next(run for run in reply[1]["runs"] if "diagnostics" in run)
        test["diagnostics"] |= {"success": False, "exit_code": -11}
        return reply

    server.waits = []
    server.fault("GET /user/submissions/", with_crash)
    code, answer = submit(*RANKED)
    assert (code, answer["submission"]["phases"][0]["exit_code"]) == (0, -11)


def test_a_benchmark_is_scored_by_the_boards_rule(server):
    for ranking_by, score in (("geom", 20), ("mean", 25)):
        server.boards = [board("histogram_v2", task={"ranking_by": ranking_by})]
        job = submit("--mode", "benchmark")[1]["submission"]
        assert [case["mean_us"] for case in job["phases"][0]["cases"]] == [10, 40]
        assert (job["score_us"], job["rank"]) == (pytest.approx(score), None)


def test_a_ranked_entry_shows_its_status_score_and_rank(server):
    server.ranking = [entry(1, 9, 3, 55), entry(2, 20, 7, 101), entry(3, 30, 4, 56)]
    done = pk("submit", write("k.py", HISTOGRAM, HEADER), "--no-check", *RANKED)
    assert "score    20.00 µs\n  rank     2 of 3\n" in done.stdout
    states = "accepted, with 2 in the runner's queue", "waiting for a runner", "running"
    assert done.stderr.splitlines()[-3:] == [f"submission 101: {state}" for state in states]
    job = submit(*RANKED)[1]["submission"]
    assert job["rank"] is None
    assert "still submission 101, with 20.00 µs, at rank 2 of 3" in job["notes"][0]
    server.fault("GET /submissions/", error(500, "the database is away"))
    code, answer = submit(*RANKED)
    assert (code, answer["submission"]["score_us"]) == (0, 20)


def test_a_local_failure_stops_it_unless_unchecked(server, host):
    flags = "--problem", small_problem(), "--device", "cpu", "--json"
    wrong = write("wrong.py", returning("'wrong'"), HEADER)
    done = pk("submit", wrong, *flags)
    assert (done.returncode, server.seen("POST")) == (1, [])
    assert "wrong-values" in codes(json.loads(done.stdout)["results"][0])
    assert pk("submit", wrong, *flags, "--no-check").returncode == 0


def submitted_after_its_check(text):
    file = write("k.py", text, HEADER)
    done = pk("submit", file, "--problem", small_problem(), "--device", "cpu", "--json")
    (result,) = json.loads(done.stdout)["results"]
    assert done.returncode == 0
    assert result["source_sha256"] == hashlib.sha256(file.read_bytes()).hexdigest()
    assert "The board may judge differently from the check here" in done.stderr
    return result["verdict"], bool(result["score_us"])


def test_a_local_pass_goes_on(server):
    assert submitted_after_its_check(HISTOGRAM) == ("pass", True)


def test_a_file_that_cannot_be_run_here_goes_on(server, host):
    needs_gpu = "def custom_kernel(case):\n    raise RuntimeError('Found no NVIDIA driver')\n"
    assert submitted_after_its_check(needs_gpu) == ("not-run", False)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (HISTOGRAM + "# as upstream does\n", "banned-word"),
        (HISTOGRAM + "#" * (10**6 - len(HEADER + HISTOGRAM)), "too-large"),  # once it is packed
        ("def custom_kernel(", "syntax-error"),
        (REPLAYS, "kernelguard"),
    ],
    ids=lambda value: value[:12],
)
def test_what_the_server_would_refuse_is_never_sent(server, text, code):
    status, answer = submit(*RANKED, text=HEADER + text)
    assert (status, answer["submission"], answer["next"], server.requests) == (1, None, None, [])
    assert code in codes(answer["results"][0])


@pytest.mark.parametrize("text", [REPLAYS, "import pandas\n" + HISTOGRAM])
def test_what_the_server_takes_can_be_sent_unchecked(server, text):
    assert pk("submit", write("k.py", text, HEADER)).returncode == 1
    assert submit(text=HEADER + text)[0] == 0


@pytest.mark.parametrize(
    ("live", "flags", "status", "message"),
    [
        ({"deadline": "2020-05-01T00:00:00Z"}, [], 1, "has ended, on 2020-05-01"),
        ({"visibility": "closed"}, [], 1, "pk join CODE"),
        ({"name": "histogram_v3"}, [], 2, "Did you mean histogram_v3?"),
        ({}, ["--gpu", "L4"], 2, "--gpu: H100, B200"),
        ({}, ["--problem", "conv1d"], 2, "conv1d has no leaderboard"),
        ({}, ["--mode", "private"], 2, "--mode must be one of"),
        ({}, ["--name", "k.cu"], 2, "ends in .py"),
        ({}, ["--logs", *RANKED], 2, "no logs"),
        ({}, ["--mode", "profile", "-o", "."], 2, "already exists"),
    ],
)
def test_a_wrong_destination_is_found_before_the_upload(server, live, flags, status, message):
    server.boards[0] |= live
    code, answer = submit(*flags)
    assert (code, server.seen("POST")) == (status, [])
    assert message in answer["error"]


def test_a_destination_that_the_header_does_not_name_is_pointed_out(server):
    file = write("k.py", HISTOGRAM, "#!POPCORN leaderboard histogram\n")
    warnings = pk("submit", file, "--no-check", "--problem", "histogram_v2").stderr
    assert "names histogram, but this goes to histogram_v2" in warnings
    assert "names no GPU, so this is for H100" in warnings


def test_the_live_board_decides_which_gpus_exist(server):
    server.boards[0]["gpu_types"].append("B300 x/2")
    assert submit("--gpu", "b300 X/2", "--name", "my v2.py")[0] == 0
    assert server.seen("POST")[0].path == "/histogram_v2/B300%20x%2F2/test"
    assert server.stored[101]["file_name"] == "my v2.py"


@pytest.mark.parametrize(
    ("status", "words", "meaning", "retry_after_s"),
    [
        (
            429,
            "6/6 leaderboard submissions per hour. Try again in 754s.",
            "in 12 min 34 s, at",
            754,
        ),
        (429, "0/0 test submissions per hour. Try again in 0s.", "takes no test", None),
        (500, "Leaderboard `gone` does not exist.", "There is no board gone.", None),
        (500, "work on another stream", "the letters 'stream'", None),
        (400, "not accepting any new submissions", "paused", None),
        (400, "You are banned", "banned this account", None),
        (400, "a non-rude name", "--name", None),
        (400, "The deadline to submit to x has gone by", "x has ended", None),
        (413, "failed to prepare submission request: 413: too big", "(HTTP 413: too big)", None),
    ],
)
def test_refusals_are_put_plainly_on_both_routes(server, status, words, meaning, retry_after_s):
    as_event = 200, event("error", {"detail": words, "status_code": 400 if status != 413 else 413})
    for flags, reply in ((RANKED, error(status, words)), ((), as_event)):
        server.fault("POST", reply)
        code, answer = submit(*flags)
        assert (code, answer["verdict"]) == (1, "refused")
        assert meaning in answer["submission"]["reason"]
        assert answer["submission"]["retry_after_s"] == retry_after_s
    assert len(server.seen("POST")) == 2


def test_make_submit(server, home):
    def make(*words):
        command = ["make", "-C", ROOT, "submit", f"PYTHON={sys.executable}", *words]
        variables = {"PIP_NO_INDEX": "1", "POPCORN_KIT_HOME": str(Path("state").absolute())}
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)

    write(home / "it's $(k).py", HISTOGRAM, HEADER)
    done = make("FILE=~/it's $(k).py", "MODE=profile", "ARGS=--no-check")
    assert done.returncode == 0, done.stderr
    assert "Name one file" in make("ARGS=").stderr
    assert [post.path for post in server.seen("POST")] == ["/profile/histogram_v2/H100"]
