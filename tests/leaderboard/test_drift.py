"""`pk pull` and `pk submit` notice any change in how a board judges."""

import json

import pytest

from popcorn_kit import pull
from popcorn_kit.leaderboard.drift import drift
from popcorn_kit.leaderboard.replies import Board, parse
from popcorn_kit.source.problem import built_in_problems, load_problem
from popcorn_kit.source.problem.revisions import code_digest
from tests.support.fake_host import returning
from tests.support.kit import HEADER, HISTOGRAM, pk, write
from tests.support.leaderboard import board, submit
from tests.support.problems import with_two_tests

CHECKER = "def check(a, b):\n    return abs(a - b) < 1e-3\n"
STRICTER = CHECKER.replace("1e-3", "1e-6")
TALLY = "#!POPCORN leaderboard tally\n#!POPCORN gpu H100\n" + HISTOGRAM


@pytest.fixture
def task(server):
    """That of the board `tally`, which the user has pulled."""
    server.boards.append(live := board("tally"))
    live["task"]["files"]["reference.py"] = CHECKER
    assert pk("pull", "tally").returncode == 0
    return live["task"]


@pytest.fixture
def stand_in(server):
    """A problem with code of its own, which was written for the board as it is now."""
    task = server.boards[0]["task"]
    task["files"]["reference.py"], task["tests"] = CHECKER, task["tests"][:2]
    names = "eval.py", "reference.py"
    digests = {name: code_digest(name, task["files"][name].encode()) for name in names}
    return with_two_tests("histogram_v2", upstream_files=digests)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"files": {"reference.py": STRICTER}}, "the board's reference.py"),
        ({"files": {"eval.py": "REPEATS = 9  # of custom_kernel\n"}}, "the board's eval.py"),
        ({"files": {"rules.py": "A = 1\n"}}, "only the board has the file rules.py"),
        ({"config": {"main": "reference.py"}}, "evaluator is reference.py"),
        ({"test_timeout": 60}, "test_timeout is 60, and the kit's 180"),
        ({"ranked_timeout": 60}, "ranked_timeout is 60"),
        ({"seed": 3}, "seed is 3"),
    ],
)
def test_a_change_is_reported_until_the_board_is_pulled_again(task, change, words):
    task |= change | {"files": task["files"] | change.get("files", {})}
    done = pk("submit", write("k.py", TALLY), "--no-check", "--json")
    (difference,) = json.loads(done.stdout)["drift"]
    assert words in difference
    assert difference in done.stderr and "Run `pk pull tally`" in done.stderr
    shown = pk("pull", "tally").stdout
    assert difference in shown and "check FILE --problem tally" in shown
    assert json.loads(pk("pull", "tally", "--json").stdout)["news"] == []
    assert submit(text=TALLY)[1]["drift"] == []


def test_comments_and_line_ends_are_no_change(task):
    task["files"]["reference.py"] = f"\ufeff# Compares.\n\n{CHECKER}".replace("\n", "\r\n")
    assert submit(text=TALLY)[1]["drift"] == []


def test_an_evaluator_that_overrides_the_ranking_is_no_change(task):
    task["ranking_by"] = "geom"
    task["files"]["eval.py"] += "benchmark(tests[-1], True)\n"
    pk("pull", "tally")
    assert submit(text=TALLY)[1]["drift"] == []


def test_a_built_in_problem_is_held_to_the_code_that_it_was_written_for(
    server, stand_in, monkeypatch
):
    monkeypatch.setattr(pull, "built_in_problems", lambda: [load_problem(stand_in)])
    assert "has the board's cases, scoring and checker" in pk("pull", "histogram_v2").stdout
    assert submit("--problem", stand_in)[1]["drift"] == []
    server.boards[0]["task"]["files"]["reference.py"] = STRICTER
    (difference,) = submit("--problem", stand_in)[1]["drift"]
    shown = pk("pull", "histogram_v2").stdout
    assert "reference.py" in difference and difference in shown
    assert "check FILE --problem boards-histogram_v2" in shown


def test_a_local_failure_says_that_the_checker_has_changed(server, stand_in, host):
    server.boards[0]["task"]["files"]["reference.py"] = STRICTER
    wrong = write("wrong.py", returning("'wrong'"), HEADER)
    done = pk("submit", wrong, "--problem", stand_in, "--device", "cpu")
    assert (done.returncode, server.seen("POST")) == (1, [])
    assert "the board's reference.py" in done.stderr


def test_every_built_in_board_would_notice_a_change_in_each_file():
    names = "eval.py", "reference.py", "task.py", "utils.py"
    reply = board("any", task={"files": dict.fromkeys(names, "changed = True\n")})
    live = parse(Board, json.dumps(reply).encode())
    problems = [each for each in built_in_problems() if each.board]
    assert problems
    for problem in problems:
        assert [each.split()[2] for each in drift(problem, live)[:4]] == list(names)
