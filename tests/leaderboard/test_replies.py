"""Properties of what reads the server's replies."""

import copy
import json
from contextlib import suppress

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from popcorn_kit.leaderboard import NoAnswerError
from popcorn_kit.leaderboard.events import events
from popcorn_kit.leaderboard.failures import failure, meaning_of
from popcorn_kit.leaderboard.logs import cases_in
from popcorn_kit.leaderboard.replies import Board, ResultEvent, SubmissionDetail, parse
from popcorn_kit.leaderboard.verdicts import from_detail, from_events
from popcorn_kit.model.job import MODES, Job
from tests.support import job_endings
from tests.support.kit import pk
from tests.support.leaderboard import SECRET_SEED, board, entry, event, submit

ODD = st.sampled_from([None, True, False, 0, 1, -1, 1e400, "", "true", "nan", "test", [], {}])
MODE = st.sampled_from(MODES)
# All that a verdict or a rank rests on, and what holds it.
NEEDED = {"name", "id", "details", "done", "job", "status", "runs", "mode", "secret", "passed"}
NEEDED |= {"score", "results", "test", "run", "success", "rank", "submission_score"}


def job(mode):
    return Job("server", "board", "H100", mode, "digest", 1)


def detail(mode, ending="pass"):
    named = {"id": 1, "leaderboard_name": "board", "user_id": "7", "code": ""}
    return named | job_endings.polled(mode, ending, "H100")


def read(shape, content):
    return parse(shape, json.dumps(content).encode())


def damaged(data, content):
    """With one value, at any depth, replaced or removed."""
    parent = content = copy.deepcopy(content)
    while True:
        key = data.draw(
            st.sampled_from(list(parent) if type(parent) is dict else range(len(parent)))
        )
        if not (
            isinstance(parent[key], dict | list) and parent[key] and data.draw(st.integers(0, 4))
        ):
            break
        parent = parent[key]
    parent[key] = data.draw(ODD)
    if data.draw(st.booleans()):
        del parent[key]
    return content


@given(st.lists(st.text(), max_size=4), st.sampled_from([b"\n", b"\r\n"]), st.data())
def test_events_come_whole_however_the_bytes_are_split_or_cut(texts, line_end, data):
    blocks = [(b": ping\n" + event("result", text)).replace(b"\n", line_end) for text in texts]
    body = b"".join(blocks)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(body)), min_size=1)))
    pieces = [body[start:end] for start, end in zip([0, *cuts], cuts, strict=False)]
    whole = [text for n, text in enumerate(texts) if len(b"".join(blocks[: n + 1])) <= cuts[-1]]
    assert [(name, json.loads(text)) for name, text in events(pieces)] == [
        ("result", t) for t in whole
    ]


@given(MODE, st.data())
def test_a_pass_needs_every_run_in_any_order(mode, data):
    reply = detail(mode)
    reply["runs"] = runs = list(data.draw(st.permutations(reply["runs"])))
    for known in (mode, None):
        judged = from_detail(job(known), read(SubmissionDetail, reply))
        assert (judged.verdict, judged.mode) == ("unknown" if mode == "profile" else "pass", mode)
    runs[0]["passed"] = False
    assert from_detail(job(mode), read(SubmissionDetail, reply)).verdict == "fail"
    del runs[0]
    assert from_detail(job(mode), read(SubmissionDetail, reply)).verdict == "fail"


@given(MODE, st.sampled_from(["wrong", "timeout", "runner-down"]), st.data())
def test_no_damage_turns_a_failure_into_a_pass_or_a_crash(mode, ending, data):
    told = damaged(data, job_endings.last_event(mode, ending, "")[1])
    with suppress(NoAnswerError):
        assert from_events(job(mode), read(ResultEvent, told).results[0]).verdict == "fail"
    with suppress(NoAnswerError):
        polled = read(SubmissionDetail, damaged(data, detail(mode, ending)))
        is_claimed = any(run.passed for run in polled.runs)
        assert from_detail(job(mode), polled).verdict != "pass" or is_claimed


@given(st.data())
def test_the_secret_seed_is_in_no_board_and_no_error(data):
    try:
        outcome = read(Board, damaged(data, board("b")))
    except NoAnswerError as error:
        outcome = error, error.__context__
    assert str(SECRET_SEED) not in repr(outcome)


@given(st.lists(st.floats() | st.text(), max_size=12))
def test_cases_come_in_order_with_finite_times(means):
    log = {f"benchmark.{n}.mean": str(mean) for n, mean in enumerate(means)}
    log |= {f"benchmark.{n}.spec": str(n) for n in range(len(means))}
    cases = cases_in(dict(sorted(log.items())))
    assert [case.spec for case in cases] == [str(n) for n in range(len(means))]
    assert all(case.mean_us is None or 0 <= case.mean_us < 1e15 for case in cases)


@given(st.integers(300, 599), st.text())
def test_an_unknown_error_gets_a_message_with_its_status(status, words):
    assume(not meaning_of(words) and not words.strip().startswith(("Invalid sub", "Hosted NCU")))
    assert f"HTTP {status}" in str(failure(status, words))


@pytest.mark.parametrize("others", ["missing", None, [[]]], ids=str)
def test_a_server_of_another_version_is_understood(server, others):
    def dialect(content):
        if isinstance(content, list):
            return list(map(dialect, content))
        if not isinstance(content, dict):
            return content
        needed = {key: dialect(value) for key, value in content.items() if key in NEEDED}
        if others == "missing" or "test" in content:  # a further key there is a further run
            return needed
        return dict.fromkeys([*content, "new"], others) | needed

    server.dialect, server.ranking = dialect, [entry(1, 9, 3, 55)]
    assert submit("--gpu", "h100")[0] == submit("--mode", "benchmark")[0] == 0
    assert server.seen("POST")[0].path == "/histogram_v2/H100/test"
    assert submit("--mode", "leaderboard", "--wait", 0)[0] == 3
    followed = json.loads(pk("submissions", "follow", 103, "--json").stdout)
    assert (followed["run"], followed["submission"]["score_us"]) == (3, 20)
    for command in ("boards", "submissions", "rank histogram_v2 --gpu H100", "history", "report"):
        for done in (pk(*command.split()), pk(*command.split(), "--json")):
            assert done.returncode == 0 and "None" not in done.stdout and "(you)" not in done.stdout
    assert "sent no harness" in pk("pull", "histogram_v2").stderr
    server.ending = "wrong"
    assert submit()[0] == submit("--mode", "leaderboard")[0] == 1


def test_one_odd_board_costs_no_other_its_commands(server):
    server.boards += [board("odd", deadline="soon", task={"tests": "generated"})]
    server.boards[0] |= {"deadline": None}
    server.boards[0]["task"]["test_timeout"] = None
    assert submit()[0] == pk("pull", "histogram_v2").returncode == 0


def test_a_log_may_hold_numbers():
    reply = detail("benchmark")
    reply["runs"][0]["result"] |= {"benchmark.0.mean": 5000, "benchmark.0.message": None}
    case = from_detail(job("benchmark"), read(SubmissionDetail, reply)).phases[0].cases[0]
    assert (case.mean_us, case.message) == (5, "")
