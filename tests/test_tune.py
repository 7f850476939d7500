"""`pk tune` on the fake host."""

import json
import signal
from pathlib import Path

import pytest

from tests.support.fake_host import returning
from tests.support.kit import FAKE_PK, HEADER, codes, pk, start, wait_for, write
from tests.support.problems import small_problem
from tests.support.searches import READER, arguments, costing, statuses, tune

KERNEL = returning("100 / COST if case['size'] == 4096 else COST")


@pytest.fixture(autouse=True)
def problem(host):
    return small_problem()


@pytest.mark.finds("no-gain", "range-edge")
def test_in_place_keeps_the_bytes_and_a_wider_range_reuses_the_trials():
    def saved(span, cost):
        return f"\ufeff// %RANGE% COST cost {span}\r\n#define COST {cost} // é\r\n".encode()

    write("k.py", READER + returning("int(SOURCE.split()[-3])"), HEADER)
    cuda = Path("k.cu")
    cuda.write_bytes(saved("9:10:1", 10))
    cuda.chmod(0o600)
    status, found = tune("--in-place")
    about_file = [code for code in codes(found) if not code.startswith("gpu-")]
    assert (status, found["files"], about_file) == (0, ["k.cu"], ["range-edge"])
    assert (cuda.read_bytes(), cuda.stat().st_mode & 0o777) == (saved("9:10:1", 9), 0o600)
    cuda.write_bytes(saved("9:11:1", 9))
    status, found = tune("--in-place")
    assert (found["resumed"], len(found["trials"]), found["files"]) == (2, 3, [])
    assert (found["best"]["is_base"], found["best"]["knobs"]) == (True, {"COST": 9})
    assert "no-gain" in codes(found)


def test_a_search_without_its_final_names_no_winner_and_can_be_finished_later():
    costing("5,20", KERNEL)
    status, found = tune("--no-final")
    assert (status, found["best"], sorted(statuses(found))) == (0, None, [5, 20])
    assert "final" not in found["seconds"]
    assert "none yet" in pk("history", "show", found["runs"][0]).stdout
    _, found = tune()
    assert (found["resumed"], found["best"]["knobs"]) == (2, {"COST": 5})


def test_chosen_cases_and_weights_choose_other_winners():
    costing("5,10,20", KERNEL)
    assert tune("--case", "size=4096")[1]["best"]["knobs"] == {"COST": 20}
    _, found = tune("--weighted")
    small, large = found["objective"]["weights"]
    assert (found["resumed"], found["best"]["knobs"]) == (0, {"COST": 5})
    assert found["best"]["speedup"] == pytest.approx(small / 2 + large * 2)


def test_a_file_that_changes_during_the_search_is_left_alone(workspace):
    body = f"if COST == 5:\n    open({str(workspace / 'k.py')!r}, 'w').write('mine')\n"
    costing("5", body + KERNEL)
    write(".popcorn-kit/history.db", "not a database")
    done = pk(*arguments("--in-place"))
    assert (done.returncode, Path("k.py").read_text()) == (2, "mine")
    assert "changed during the search" in done.stderr
    assert done.stderr.count("cannot resume") == 1
    assert "winner   COST = 5" in done.stdout


def test_a_base_that_wins_is_written_as_it_was_timed():
    body = 'S = """\n// %CHOICE% COST cost 50\n#ifdef TUNE_BASE\n#define COST 2\n#endif\n"""\n'
    write("k.py", body + returning("2 if 'TUNE_BASE 1' in S else 50"), HEADER)
    assert tune("-o", "best.py")[1]["best"]["is_base"]
    assert 'S = """\n#define TUNE_BASE 1\n' in Path("best.py").read_text()


def test_there_is_no_winner_if_the_base_or_every_variant_is_wrong():
    wrong = returning("'wrong' if COST < 10 else COST")
    costing("5,10", wrong, default=5)
    status, found = tune("-o", "best.py")
    assert (status, found["trials"], codes(found["results"][0])) == (1, [], ["wrong-values"])
    costing("5", wrong)
    status, found = tune("-o", "best.py")
    assert (status, found["best"], Path("best.py").exists()) == (1, None, False)
    assert tune("--no-final")[0] == 1


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (["-o", "k.py", "--force"], "--in-place"),
        (["-o", "taken.py"], "already exists"),
        (["-o", "new.py", "--in-place"], "Choose one"),
        (["-o", "new.py", "--no-final"], "no winner to write"),
        (["--in-place", "--no-final"], "no winner to write"),
        (["--csv", "taken.py"], "must end in .csv"),
        (["--budget", "nan"], "--budget"),
        (["--trials", 0], "--trials"),
        (["--jobs", 1000], "--jobs"),
        (["--heatmap", "cost,typo"], "Choose among: cost"),
        (["--case", "width=3"], "no case key"),
        (["--case", "size=17"], "not legal"),
    ],
)
def test_a_bad_request_is_refused_before_the_search(more, words):
    costing("5,10", KERNEL)
    write("taken.py", "mine")
    status, found = tune(*more)
    assert (status, words in found["error"], Path("taken.py").read_text()) == (2, True, "mine")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "has no knobs"),
        ("# %RANGE% TYPO t 1:2:1\n", "k.py:3: Nothing defines TYPO"),
        ("N = 1  # %RANGE% N n 1:2:1\n# %REQUIRE% N > 2\n", "Loosen"),
        ("N = (  # %RANGE% N n 1:2:1\n", "Not valid Python"),
    ],
)
def test_a_file_with_nothing_to_search_is_refused(text, words):
    write("k.py", text + KERNEL, HEADER)
    status, found = tune()
    assert (status, words in found["error"]) == (2, True)


@pytest.mark.parametrize(
    ("at_import", "on_call", "status"),
    [
        ("assert COST != 5", "COST", "dropped"),
        ("", "'killed'", "not-run"),
        ("", "'hang'", "timeout"),
        ("", "'crash'", "crash"),
        # The kit's status must not depend on words that happen to be in a message.
        ("", "int('SIGKILL')", "crash"),
        ("if COST == 5: raise OSError('no AssertionError')", "COST", "crash"),
    ],
)
def test_a_variants_status_follows_from_the_cause_of_its_failure(at_import, on_call, status):
    costing("5,8", f"{at_import}\n" + returning(f"{on_call} if COST == 5 else COST"))
    _, found = tune()
    assert (statuses(found), found["best"]["knobs"]) == ({5: status, 8: "ok"}, {"COST": 8})


def test_a_variant_that_the_system_kills_gets_one_more_try(host):
    costing("5", returning("'killed' if COST == 5 else COST"))
    tune()
    assert sum("COST = 5" in worker.source for worker in host.workers) == 2


def test_a_log_gets_the_searchs_progress_and_no_other():
    costing("5", KERNEL)
    lines = pk(*arguments("--json")).stderr.splitlines()
    assert lines and all(line.startswith("tuning: ") for line in lines)


def test_ctrl_c_keeps_the_trials_and_the_same_command_goes_on(tmp_path):
    started = tmp_path / "stall"
    body = f"""
import os
if COST != 10:
    with open({str(started)!r}, "a") as log:
        print(COST, file=log)
    if os.path.getsize({str(started)!r}) == 6:
        stall()
"""
    costing("20,30,40", body + KERNEL)
    kit = start(*arguments("--jobs", 1, "--json", "-o", "best.py"), program=FAKE_PK)
    wait_for(lambda: started.exists() and started.stat().st_size == 6)
    kit.send_signal(signal.SIGINT)
    found = json.loads(kit.communicate(timeout=60)[0])
    assert (kit.returncode, found["best"], len(found["trials"])) == (130, None, 1)
    assert (codes(found), Path("best.py").exists()) == (["interrupted"], False)
    _, again = tune()
    assert (again["resumed"], again["trials"][0]["knobs"]) == (1, found["trials"][0]["knobs"])
    assert sorted(statuses(again)) == [20, 30, 40]
