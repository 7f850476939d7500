"""`pk boards`, `rank`, `submissions`, `join` and `pull`, and the server's scores in the history."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from popcorn_kit.source.problem import find_problem
from tests.support.kit import HEADER, HISTOGRAM, pk
from tests.support.leaderboard import SECRET_SEED, board, entry, error, submit
from tests.support.results import add, restore_format_1

BASIS = find_problem("histogram_v2").score_basis
H100 = "NVIDIA H100 80GB HBM3"


def ask(*arguments):
    return json.loads(pk(*arguments, "--json").stdout)


def test_boards_need_no_login_and_hide_those_that_ended(server, home):
    (home / ".popcorn.yaml").unlink()
    server.boards += [board("old", deadline="2020-01-01T05:00:00+05:00")]
    server.boards += [board("club", visibility="closed", deadline="9999-12-31T23:59:59-08:00")]
    shown = pk("boards").stdout
    assert "by invitation" in shown and "old" not in shown and "adds 1 ended board" in shown
    assert "2020-01-01 00:00" in pk("boards", "--all").stdout
    assert [each["ended"] for each in ask("boards")["boards"]] == [False, False, True]


def test_joining_opens_a_closed_board(server):
    server.boards += [board("club", visibility="closed")]
    assert pk("rank", "club").returncode == pk("pull", "club").returncode == 1
    server.fault("POST", error(400, "Invalid invite"), None)
    assert "Check the code" in pk("join", "typo").stderr
    assert (pk("join", "for-club").returncode, len(server.seen("POST"))) == (2, 2)
    assert pk("join", " for-club\r").stdout == "Joined club.\n"
    assert pk("rank", "CLUB").returncode == 0


def test_rank_places_the_best_comparable_local_time(server):
    server.store()
    server.ranking = [entry(n, 10 * n, n, 50 + n) for n in range(1, 13)]
    server.ranking[0]["user_name"] = "[red]\x1b[2J\n"
    add(85.0, gpu=H100, score_basis=BASIS)
    add(95.0, gpu=H100, score_basis=BASIS)
    add(1.0, gpu="NVIDIA H1000", score_basis=BASIS)
    add(2.0, gpu=H100)
    add(3.0, gpu=H100, score_basis=BASIS, problem="conv1d")
    on_h100, on_b200 = ask("rank", "histogram_v2")["rankings"]
    assert (on_h100["total"], on_h100["own"]["rank"], on_b200["local"]) == (12, 7, None)
    # Eight entries are faster, but it would replace one of them.
    assert (on_h100["local"]["score_us"], on_h100["local"]["rank"]) == (85, 8)
    shown = pk("rank", "histogram_v2", "--gpu", "h100", "--limit", 2).stdout
    assert [line.split()[0] for line in shown.splitlines()[2:-1]] == ["1", "2", "7"]
    assert "[red]\\x1b[2J\\n" in shown and "user7 (you)" in shown
    assert "85.00 µs, would be rank 8" in shown


def test_submissions_are_listed_shown_and_deleted(server):
    for _ in range(130):
        server.store()
    submit("--mode", "leaderboard")
    newest, *older = ask("submissions", "--limit", 500, "--board", "Histogram_V2")["submissions"]
    assert (newest["id"], newest["score_us"], newest["file"], len(older)) == (231, 20, "k.py", 130)
    assert "ranked  H100      20.00" in pk("submissions").stdout
    assert "Did you mean" in pk("submissions", "--board", "histogram").stderr
    job = ask("submissions", "show", 231)["submission"]
    assert (job["mode"], job["gpu"], job["verdict"]) == ("leaderboard", "H100", "pass")
    server.ending = "wrong"
    assert pk("submissions", "show", server.store()).returncode == 1

    assert "--yes" in ask("submissions", "delete", 231)["error"]
    assert ask("submissions", "delete", 231, "--yes")["deleted"] == 231
    assert "no such submission" in pk("submissions", "show", 231).stderr
    server.fault("DELETE", None)
    assert "whether it is gone" in pk("submissions", "delete", 101, "-y").stderr
    assert len(server.seen("DELETE")) == 2


def test_history_and_report_set_the_servers_time_beside_the_local_one(server):
    restore_format_1()
    source = HEADER + HISTOGRAM
    add(5.0, source, "NVIDIA B200", score_basis=BASIS)
    local = add(16.0, source, H100, score_basis=BASIS).run.id
    server.ranking = [entry(1, 20, 7, 101)]
    run = submit("--mode", "leaderboard")[1]["run"]
    by_run = {each["id"]: each["submission"] for each in ask("history")["runs"]}
    expected = {"id": 101, "score_us": 20, "rank": 1, "run": run, "local_us": 16, "ratio": 1.25}
    assert by_run[run].items() >= expected.items()
    assert (by_run[local], by_run[1]) == (by_run[run], None)
    assert "16.00       20.00  101: leaderboard on H100, pass" in pk("history").stdout
    assert "the server took 1.25× that" in pk("history", "show", run).stdout
    pk("history", "restore", run, "-o", "again.py")
    assert Path("again.py").read_text() == source

    server.fault("POST", error(400, '"><script>'))
    submit()
    page = Path(ask("report")["output"]).read_text()
    assert "<b>20.00</b>" in page and "1.25×" in page and "<script>" not in page


def test_logs_outlast_a_later_look_at_the_server(server):
    server.ending = "crash"
    submit()
    assert ask("submissions", "follow", 101)["run"] == 1
    assert "KeyError: 7" in pk("history", "show", 1).stdout


def test_trouble_with_the_history_costs_no_verdict_and_no_list(server):
    submit()
    with closing(sqlite3.connect(".popcorn-kit/history.db")) as store, store:
        store.execute("UPDATE submissions SET json = replace(json, '101', '102')")
    done = pk("history")
    assert "k.py" in done.stdout and "its submission is missing or altered" in done.stderr
    assert "its submission is missing" in Path(ask("report")["output"]).read_text()
    Path(".popcorn-kit/history.db").write_text("not a database" * 100)
    code, answer = submit()
    assert (code, answer["run"], answer["submission"]["id"]) == (0, None, 102)


def test_pull_makes_a_problem_and_keeps_no_seed(server, tmp_path):
    task = {"tests": [{"m": [1, 2], "on": True}], "ranked_timeout": 99, "seed": 4}
    server.boards += [board("tally", gpu_types=["B200"], task=task)]
    printed = pk("pull", "Tally").stdout + pk("pull", "tally", "--json").stdout
    problem = find_problem("tally")
    assert (problem.board, problem.gpus) == ("tally", ("B200",))
    assert problem.tests == ({"m": "[1, 2]", "on": "True"},)
    assert (problem.evaluator.seed, problem.evaluator.timeouts["leaderboard"]) == (4, 99)
    assert problem.files["eval.py"].read_text() == "# calls custom_kernel\n"
    server.boards[0]["name"] = None
    printed += pk("boards").stderr
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert str(SECRET_SEED) not in printed + written.decode(errors="replace")


def test_pulling_again_updates_all_but_what_was_edited(server):
    files = server.boards[0]["task"]["files"]
    pk("pull", "histogram_v2", "-o", "my boards")
    evaluator = Path("my boards/histogram_v2/eval.py")
    files["eval.py"] = "# second\n"
    assert ask("pull", "histogram_v2", "-o", "my boards")["files"] == [str(evaluator)]
    evaluator.write_text("# mine\n")
    files["added.py"] = ""
    assert "--force" in pk("pull", "histogram_v2", "-o", "my boards").stderr
    assert (evaluator.read_text(), evaluator.with_name("added.py").exists()) == ("# mine\n", False)
    pk("pull", "histogram_v2", "-o", "my boards", "--force")
    assert evaluator.read_text() == "# second\n"


def test_pull_says_how_a_built_in_problem_has_drifted(server):
    task = server.boards[0]["task"]
    task["tests"][0]["size"] = 16
    task["benchmarks"].reverse()
    assert ask("pull", "histogram_v2")["drift"][1:] == [  # after this server's own eval.py
        "only the board has the test contention: 10; seed: 9991; size: 16",
        "only the kit has the test size: 5120; contention: 10; seed: 9991",
        "the board scores contention: 10; seed: 6252; size: 1310720",
    ]
    task["ranking_by"] = "geom"
    assert "ranks by geom, and the kit by last" in pk("pull", "histogram_v2").stdout


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("..", {}),
        ("a/b", {}),
        ("b", {"files": {"eval.py": "", "../../k.py": ""}}),
        ("b", {"files": {"eval.py": "", "task.yml": ""}}),
        ("b", {"lang": "cu"}),
        ("b", {"benchmarks": []}),
        ("b", {"files": None}),
        ("b", {"seed": "random"}),
    ],
)
def test_a_board_that_cannot_be_a_problem_writes_nothing(server, name, task):
    server.boards = [board(name, task=task)]
    assert pk("pull", name).returncode == 2
    assert list(Path().iterdir()) == []
