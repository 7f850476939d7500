"""What a problem's folder declares, and the names that find it."""

import json
import shutil
from datetime import UTC, datetime

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from popcorn_kit.errors import KitError
from popcorn_kit.source.problem import find_problem, load_problem
from popcorn_kit.source.problem.boards import _deadline
from popcorn_kit.source.submission import read_submission
from tests.support.fake_host import returning
from tests.support.kit import HEADER, pk, pk_json, write
from tests.support.problems import WEIGHTS, changed, small_problem


def with_files(task_text, **changes):
    names = ("reference.py", "eval.py", "task.py", "inputs.py")
    folder = changed("toys/weights_py", files=[{"name": n, "source": n} for n in names], **changes)
    write(folder / "inputs.py", "")
    write(folder / "task.py", task_text)
    return load_problem(folder)


@pytest.mark.parametrize(
    ("task_text", "changes", "has_contract"),
    [
        ("# no SHAPE_STEPS here", {}, False),
        ("SHAPE_STEPS = {}", {}, True),
        ("SHAPE_STEPS = {}", {"contract": False}, False),
        ("", {"contract": True}, True),
    ],
)
def test_a_contract_is_declared_and_leaves_the_evaluator_on(task_text, changes, has_contract):
    problem = with_files(task_text, **changes)
    assert (problem.has_contract, problem.evaluator.main) == (has_contract, "eval.py")


def add_sets(**deadlines):
    for name, deadline in deadlines.items():
        shutil.copytree(WEIGHTS, f"up/{name}/weights_py")
        entry = {"directory": f"{name}/weights_py", "name": name, "deadline": deadline}
        write(f"up/{name}.yaml", yaml.safe_dump({"problems": [entry]}))
    assert pk("problems", "add", "up").returncode == 0


def test_a_folders_name_means_the_open_board():
    add_sets(old="2025-06-30", new="2100-12-31")
    assert find_problem("Weights_py/").name == "new"
    file = write("mine/weights_py/submission.py", returning())
    assert read_submission(file).problem.name == "new"
    shutil.copy(WEIGHTS / "task.yml", file.parent)
    assert read_submission(file).problem.name == "new"
    assert read_submission(write("up/old/weights_py/k.py", returning())).problem.name == "old"
    assert find_problem("histogram_py").name == "histogram_v2"


def test_an_ambiguous_or_unknown_folder_names_the_way_out():
    file = write("mine/weights_py/submission.py", returning())
    shutil.copy(WEIGHTS / "task.yml", file.parent)
    assert "--problem" in pk("pack", file, "--no-check").stderr
    add_sets(one="2025-06-30", two="2025-07-30")
    with pytest.raises(KitError, match="--problem: one or two"):
        read_submission(file)


def test_a_closed_board_shows_its_deadline():
    add_sets(old="2025-06-30 6:59", new="2100-12-31")
    assert pk("problems").stdout.count("closed, deadline 2025-06-30") == 1
    assert "the deadline was 2025-06-30" in pk("new", "old").stdout
    assert "closed" not in pk("new", "new").stdout
    listed = {
        each["name"]: each for each in json.loads(pk("problems", "--json").stdout)["problems"]
    }
    assert listed["old"]["deadline"] == "2025-06-30T06:59:00+00:00"


@given(st.datetimes(datetime(1000, 1, 1)), st.text("0123456789-: T", max_size=18))
def test_a_deadline_is_read_to_the_minute_or_not_at_all(moment, junk):
    assert _deadline(moment) == moment.replace(second=0, microsecond=0, tzinfo=UTC)
    assert _deadline(junk) is None or _deadline(junk).tzinfo is UTC


def test_a_board_that_captures_graphs_has_no_cuda_starter():
    evaluator = changed("toys/weights_py") / "eval.py"
    evaluator.write_text(evaluator.read_text() + "def capture(g): torch.cuda.graph(g)\n")
    done = pk("new", evaluator.parent, "--lang", "cuda")
    assert (done.returncode, "--lang triton" in done.stderr) == (2, True)


def test_a_changed_problem_starts_a_fresh_ranking(host):
    problem, file = small_problem(), write("k.py", returning(), HEADER)
    reference = problem / "reference.py"

    def has_earlier_best():
        return pk_json("check", file, "--problem", problem)[1]["best"] is not None

    assert not has_earlier_best()
    reference.write_bytes(
        b"\xef\xbb\xbf# a remark\n" + reference.read_bytes().replace(b"\n", b"\r\n")
    )
    assert has_earlier_best()
    reference.write_bytes(reference.read_bytes() + b"FIXED = True\n")
    assert not has_earlier_best()


def test_a_selection_has_a_score_only_if_it_covers_the_scored_cases(host):
    file = write("k.py", returning("case['size'] / 1024"), HEADER)
    options = "--problem", small_problem(ranking_by="geom"), "--case", "size=4096"
    assert pk_json("check", file, *options)[1]["score_us"] is None
    both = pk_json("check", file, *options, "--case", "size: 65536")[1]
    assert both["score_us"] == pytest.approx(16)
    done = pk("check", file, *options, "--case", "size=48")
    assert (done.returncode, "No official case" in done.stderr) == (2, True)


@pytest.mark.parametrize(("flags", "limit"), [((), 480), (("--timeout", 180), 180)])
def test_a_call_has_the_problems_own_limit_unless_one_is_given(host, flags, limit):
    file = write("k.py", returning("'hang'"), HEADER)
    _, result = pk_json("check", file, "--problem", small_problem(test_timeout=480), *flags)
    (found,) = result["findings"]
    assert f"more than {limit} s" in found["message"]
    assert ("--timeout 180" in found["replay"]) == bool(flags)


def test_a_selections_score_ranks_apart_and_never_for_a_source_that_was_wrong(host):
    options = "--problem", small_problem()
    right = write("right.py", returning(), HEADER)
    wrong = write("wrong.py", returning("'wrong' if case['size'] == 5120 else 1"), HEADER)
    pk("check", right, *options)
    assert pk_json("check", wrong, *options, "--case", "scored")[1]["best"] is None
    pk("check", wrong, *options)
    best = json.loads(pk("history", "--best", "--json").stdout)["runs"]
    assert [run["file"] for run in best] == ["right.py"]
