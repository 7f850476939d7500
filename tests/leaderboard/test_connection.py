"""Slow, broken and lost replies, and Ctrl-C."""

import json
import signal
from dataclasses import replace
from itertools import repeat

import pytest

from popcorn_kit.leaderboard import transport
from tests.support.kit import HEADER, HISTOGRAM, pk, start, wait_for, write
from tests.support.leaderboard import USER_ID, error, event, submit

RANKED = "--mode", "leaderboard"
POLL = "GET /user/submissions/"
STATUS = event("status", {})


def cut_after(*pieces):
    yield from pieces
    raise ConnectionError


def stalled_after(server, *pieces):
    yield from pieces
    server.closing.wait()


@pytest.fixture
def impatient(server, monkeypatch):
    def pace(**limits):
        monkeypatch.setattr(transport, "PACE", replace(transport.PACE, **limits))

    return pace


@pytest.mark.parametrize(
    "broken",
    [None, (502, b"<html>"), (200, b"<html>"), (200, b""), (200, b'[{"name"'), (200, [{}])],
)
def test_a_read_is_tried_three_times(server, broken):
    server.fault("GET", broken, broken)
    assert "histogram_v2" in pk("boards").stdout
    server.fault("GET", *[broken] * 4)
    done = pk("boards", "--json")
    assert (done.returncode, len(server.requests)) == (2, 6)
    assert "<html>" not in json.loads(done.stdout)["error"]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (error(500, "no database"), "The server failed (HTTP 500: no database)"),
        ((500, {"message": "no database"}), "no database"),
        (error(404, "Not Found"), "Check POPCORN_API_URL"),
        ((307, b""), "Check POPCORN_API_URL"),
        ((200, repeat(bytes(1 << 20))), "too large"),
        ((307, repeat(bytes(1 << 20), 100)), "too large"),
    ],
)
def test_some_replies_are_not_worth_another_try(server, reply, message):
    server.fault("GET", reply)
    done = pk("boards")
    assert (done.returncode, len(server.requests)) == (2, 1)
    assert message in done.stderr


def test_a_read_ends_on_silence_and_on_a_trickle(server, impatient):
    impatient(silence=0.05, pauses=())
    server.fault("GET", (200, stalled_after(server, b"[")))
    assert "was silent for 0.05 s" in pk("boards").stderr
    impatient(silence=30, whole_reply=0.05)
    server.fault("GET", (200, repeat(b" ")))
    assert "took too long" in pk("boards").stderr


def test_an_unreachable_server(server, monkeypatch, closed_port):
    monkeypatch.setenv("POPCORN_API_URL", f"http://127.0.0.1:{closed_port}/")
    done = pk("submit", write("k.py", HISTOGRAM, HEADER))
    assert done.returncode == 2 and "Nothing was submitted" in done.stderr
    assert f"Cannot reach http://127.0.0.1:{closed_port}: Connection refused" in done.stderr


def test_a_missing_ca_bundle_is_named(server, monkeypatch):
    monkeypatch.setenv("POPCORN_API_URL", server.url.replace("http", "https"))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "gone.pem")
    assert "gone.pem" in pk("boards").stderr


def test_an_upload_that_never_left_says_so(server):
    def and_close(reply):
        server.shutdown()
        server.socket.close()
        return reply

    server.fault("GET /leaderboards", and_close)
    code, answer = submit()
    assert (code, answer["verdict"], answer["next"]) == (2, "unsent", None)


@pytest.mark.parametrize("url", ["localhost:8000", "http://", "http://a:b", "http://me:pw@host"])
def test_an_unusable_address(monkeypatch, url):
    monkeypatch.setenv("POPCORN_API_URL", url)
    done = pk("boards")
    assert done.returncode == 2 and "must look like" in done.stderr and "pw" not in done.stderr


@pytest.mark.parametrize("lost", [None, (504, b""), error(500, "oops"), (202, b"{}"), (307, b"")])
def test_a_lost_upload_is_looked_for_and_never_repeated(server, lost):
    submit(*RANKED)  # the same text, earlier, must not be taken for it
    server.fault("POST", lost)
    code, answer = submit(*RANKED)
    assert (code, answer["verdict"]) == (2, "unknown")
    assert answer["next"].endswith("submissions --board histogram_v2")

    def after_storing(reply):
        server.store(code="another file, from another terminal")
        return lost

    server.fault("POST", after_storing)
    code, answer = submit(*RANKED)
    assert (code, answer["submission"]["id"], answer["submission"]["score_us"]) == (0, 102, 20)
    assert len(server.seen("POST")) == 3


@pytest.mark.parametrize("kind", ["cut", "ended", "half a result", "garbled", "stalled"])
def test_broken_events_are_no_pass(server, impatient, kind):
    def broken(reply):
        result = list(reply[1])[-1]
        server.stored[101]["runs"] = []  # leaving cancels the job
        return 200, {
            "cut": cut_after(STATUS),
            "ended": STATUS,
            "half a result": result[:-2],
            "garbled": event("result", {"results": []}),
            "stalled": stalled_after(server, STATUS),
        }[kind]

    impatient(upload_silence=0.5 if kind == "stalled" else 60)
    server.fault("POST", broken)
    code, answer = submit()
    assert (code, len(server.seen("POST"))) == (1, 1)
    assert "cancelled the job" in answer["submission"]["reason"]


def test_following_outlasts_an_outage_and_then_says_how_to_go_on(server):
    server.fault(POLL, *[(503, b""), (429, b"")] * 5)
    assert submit(*RANKED)[0] == 0
    server.fault(POLL, *[None] * 99)
    code, answer = submit(*RANKED)
    assert (code, answer["verdict"]) == (2, "unknown")
    assert answer["next"].endswith("submissions follow 102")
    server.faults.clear()
    assert pk("submissions", "follow", 102).returncode == 0
    newest = json.loads(pk("history", "--json").stdout)["runs"][0]["submission"]
    assert (newest["id"], newest["verdict"], newest["score_us"]) == (102, "pass", 20)


def test_a_job_that_is_still_running_is_no_pass(server):
    code, answer = submit(*RANKED, "--wait", 0)
    assert (code, answer["verdict"], answer["submission"]["id"]) == (3, "pending", 101)
    assert pk("submissions", "show", 101).returncode == 3
    assert pk("submissions", "follow", 101).returncode == 0


def only_the_test_run(**changes):
    return lambda reply: (200, reply[1] | {"runs": reply[1]["runs"][3:4]} | changes)


def test_the_first_run_of_a_ranked_job_is_not_taken_for_a_test(server):
    server.waits = []
    server.fault(POLL, only_the_test_run(done=False))
    done = pk("submissions", "follow", server.store(mode="leaderboard"), "--json")
    job = json.loads(done.stdout)["submission"]
    assert (job["mode"], job["score_us"]) == ("leaderboard", 20)
    submit(*RANKED, "--wait", 0)
    server.fault(POLL, only_the_test_run())
    assert pk("submissions", "show", 102).returncode == 1
    assert "102: leaderboard on H100, fail" in pk("history").stdout


@pytest.mark.parametrize(
    ("mode", "route", "advice"),
    [
        ("leaderboard", POLL, "submissions follow 101"),
        ("test", "POST", "submissions --board histogram_v2"),
    ],
)
def test_ctrl_c_says_how_to_find_the_job(server, mode, route, advice):
    server.fault(route, lambda reply: (200, stalled_after(server, b" ")))
    process = start("submit", write("k.py", HISTOGRAM, HEADER), "--no-check", "--mode", mode)
    wait_for(lambda: server.stored and server.seen(route))
    process.send_signal(signal.SIGINT)
    stdout, stderr = process.communicate(timeout=60)
    assert (process.returncode, len(server.seen("POST"))) == (130, 1)
    assert advice in stdout and "Traceback" not in stderr
    assert json.loads(pk("submissions", "follow", 101, "--json").stdout)["run"] == 1


def test_the_servers_words_stay_text_and_never_show_the_id(server):
    server.fault("GET", error(400, f"[bold]\x1b[2J bad header {USER_ID}"))
    assert "[bold]\\x1b[2J bad header [your id]" in pk("submissions").stderr


@pytest.mark.parametrize("ending", ["launcher-error", "runner-down"])
@pytest.mark.parametrize("mode", ["test", "benchmark"])
def test_a_jobs_error_never_shows_the_id(server, mode, ending):
    server.ending = ending
    server.dialect = lambda content: json.loads(
        json.dumps(content).replace("machine", f"machine of {USER_ID}")
    )
    code, answer = submit("--mode", mode)
    assert code == 1 and USER_ID not in str(answer) + pk("history", "show", 1).stdout
