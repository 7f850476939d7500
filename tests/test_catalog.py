"""Adding and making problems, and finding them by name."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from popcorn_kit.errors import KitError
from popcorn_kit.source.problem import find_problem
from popcorn_kit.source.submission import read_submission
from tests.support.kit import codes, pk, pk_json, write
from tests.support.problems import PACKS, RIGHT_SCALE, SCALE, changed


def names(*arguments):
    return [
        each["name"] for each in json.loads(pk("problems", *arguments, "--json").stdout)["problems"]
    ]


def problem_of(board):
    return read_submission(write("k.py", RIGHT_SCALE, f"#!POPCORN leaderboard {board}\n")).problem


def test_added_boards_resolve_by_name_and_by_header_until_they_are_removed():
    assert names("add", PACKS) == ["echo", "toy_basis", "toy_scale", "weights_py"]
    assert names("add", PACKS) == names()[10:]
    assert find_problem("TOY_SCALE") == find_problem("toys/scale_py") == problem_of("toy_scale")
    assert problem_of("toy_scale").location == SCALE
    assert "Did you mean toy_scale?" in pk("new", "toy_scal").stderr
    assert pk("problems", "remove", "toy_scale").returncode == 2
    assert pk("problems", "remove", PACKS).returncode == 0
    with pytest.raises(KitError, match="pk problems add"):
        problem_of("toy_scale")


def test_the_kits_own_problems_keep_their_names():
    listing = changed().parent.parent / "toys.yaml"
    text = (
        listing.read_text().replace("toy_scale", "histogram_v2").replace("toy_basis", "grayscale")
    )
    listing.write_text(text)
    assert names("add", "packs") == ["echo", "toys-grayscale", "toys-histogram_v2", "weights_py"]
    assert problem_of("histogram_v2").has_contract and find_problem("grayscale").has_contract
    assert problem_of("grayscale").name == "toys-grayscale"  # the board of that name


def test_a_git_url_is_cloned_and_then_pulled():
    def commit():
        for words in (["init"], ["add", "."], ["commit", "-m", "problems"]):
            identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
            subprocess.run(
                ["git", *identity, *words], cwd="origin", check=True, capture_output=True
            )

    shutil.copytree(PACKS / "plain", "origin/plain")
    commit()
    url = Path("origin").absolute().as_uri()
    assert names("add", url) == ["echo"]
    shutil.copytree(PACKS, "origin", dirs_exist_ok=True)
    commit()
    assert len(names("add", url)) == 4
    shutil.rmtree("origin")
    assert find_problem("toy_scale").gpus == ("B200", "H100")
    assert "git could not fetch" in pk("problems", "add", f"{url}-other").stderr
    assert pk("problems", "remove", url).returncode == 0


def test_one_unreadable_problem_holds_up_no_other():
    changed(ranking_by="best")
    done = pk("problems", "add", "packs")
    assert (done.returncode, "Added 3" in done.stdout, "must rank" in done.stderr) == (
        0,
        True,
        True,
    )
    shutil.rmtree("packs")
    assert "no longer there" in pk("problems").stderr
    assert "no longer there" in pk("new", "toy_scale").stderr


@pytest.mark.parametrize("source", ["missing", ".", "k.py"])
def test_what_holds_no_problem_is_not_added(source):
    write("k.py", RIGHT_SCALE)
    assert pk("problems", "add", source).returncode == 2
    assert len(names()) == 10


@pytest.mark.parametrize("name", ["../x.py", "/tmp/x.py", "a/../../x.py", "..", "", "a\\b", 3])
@pytest.mark.parametrize("source", ["main.py", "@SUBMISSION@"])
def test_a_staged_name_cannot_leave_the_folder(name, source):
    files = [{"name": "main.py", "source": "main.py"}, {"name": name, "source": source}]
    with pytest.raises(KitError, match="not a plain file name"):
        find_problem(str(changed(files=files)))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"lang": "cu"}, "lang: py"),
        ({"config": {"main": "other.py"}}, "nor an evaluator"),
        ({"config": 3}, "needs a description"),
        ({"rank_by": "geom"}, "ranking_by seems to be meant"),
        ({"test_timeout": -1}, "positive number"),
        ({"tests": [{"n": [[1]]}]}, "short list"),
        ({"multi_gpu": True}, "world_size"),
    ],
)
def test_a_bad_task_is_explained(changes, words):
    with pytest.raises(KitError, match=words):
        find_problem(str(changed(**changes)))


def test_sets_and_tasks_may_have_a_bom_and_crlf():
    folder = changed("toys/scale_py")
    clean = find_problem(str(folder))
    for file in (folder / "task.yml", Path("packs/toys.yaml")):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    write("packs/unrelated.yaml", "{ not: [yaml")
    assert (find_problem(str(folder)), clean.board) == (clean, "toy_scale")


def test_a_new_problem_works_at_once_and_its_edge_cases_bite(limit_work):
    limit_work(2e9)
    assert names("new", "rows") == ["rows"]
    assert pk("new", "rows", "-o", "k.py").returncode == 0
    status, result = pk_json("check", "k.py")
    assert (status, codes(result), result["score_us"] > 0) == (0, [], True)
    naive = "x.exp() / x.exp().sum(1, keepdim=True)"
    Path("k.py").write_text(Path("k.py").read_text().replace("torch.softmax(x, dim=1)", naive))
    status, result = pk_json("check", "k.py", "--no-bench")
    assert (status, result["official"]) == (1, "pass")
    assert result["findings"][0]["trigger"] == "special data"


@pytest.mark.parametrize("name", ["taken", "grayscale", "Two Words", ".."])
def test_a_new_problem_takes_nothing_that_exists(name):
    kept = write("taken/task.py", "mine")
    assert pk("problems", "new", name).returncode == 2
    assert [path for path in Path().rglob("*") if path.is_file()] == [kept]


@pytest.mark.parametrize(
    ("file", "edit", "words"),
    [
        ("inputs.py", ("x, torch.empty_like(x)", "x"), "ends in an output buffer"),
        ("reference.py", ("softmax(x,", "softmax(x + _,"), "ends in an output buffer"),
        ("reference.py", ("softmax", "sofmax"), "rows/reference.py:14"),
        ("task.py", ("RTOL, ATOL =", "RTOL, ATOL = ="), "rows/task.py:12"),
    ],
)
def test_a_mistake_in_a_problem_is_shown_in_its_own_file(file, edit, words):
    pk("problems", "new", "rows")
    pk("new", "rows", "-o", "k.py")
    inputs, path = Path("rows/inputs.py"), Path("rows", file)
    path.write_text(path.read_text().replace(*edit))
    inputs.write_text(inputs.read_text().replace("empty_like", "rand_like"))
    reference = Path("rows/reference.py")
    if edit[1] == "x":
        reference.write_text(reference.read_text().replace("x, _ = data", "x = data"))
    done = pk("check", "k.py")
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_a_broken_set_holds_up_only_its_own_problems():
    changed()
    pk("problems", "add", "packs/toys.yaml")
    write("packs/toys.yaml", Path("packs/toys.yaml").read_text() + "<<<<<<< HEAD")
    assert names()[10:] == ["echo", "weights_py"]
    assert pk("problems", "--json", "remove", "packs").returncode == 0
