"""What check, compare and tune claim when the host is slow."""

import json
from pathlib import Path

import pytest

from tests.history.store import execute
from tests.support.fake_host import returning
from tests.support.kit import HEADER, codes, pk, write
from tests.support.problems import small_problem
from tests.support.searches import costing, tune

pytestmark = pytest.mark.usefixtures("host")


@pytest.fixture
def run():
    """Run a command on files whose calls return these: kernel µs, Python µs, host's slowdown."""
    problem, numbers = small_problem(edge_cases={}), iter(range(99))

    def run(*calls, flag="--brief"):
        texts = (f"{returning(call)}# {next(numbers)}\n" for call in calls)
        files = [
            write(name, text, HEADER) for name, text in zip(("a.py", "b.py"), texts, strict=False)
        ]
        command = ("check",) if len(calls) == 1 else ("compare", "--rounds", 3)
        shown = pk(*command, *files, "--problem", problem, *[flag] * bool(flag)).stdout
        if not flag:
            return " ".join(shown.split())
        return json.loads(shown)["results"][0] if len(calls) == 1 else json.loads(shown)

    return run


def test_the_score_is_the_boards_and_every_view_has_the_kernels_time(run):
    shown = run((8, 40, 2), flag=None)
    assert "28.00 µs" in shown
    assert "kernel 8.00 µs; the host added 20.00: the GPU waited in 3 of 3 samples" in shown
    brief, full = run((8, 40, 2)), run((8, 40, 2), flag="--json")
    assert [brief[name] for name in ("score_us", "kernel_us", "host_us")] == pytest.approx(
        [28, 8, 20]
    )
    assert (brief["benchmarks"][0]["kernel_us"], full["benchmarks"][0]["waits_us"]) == (8, [20] * 3)
    assert "28.00 8.00 a.py" in " ".join(pk("history").stdout.split())
    assert json.loads(pk("history", "--best", "--json").stdout)["runs"][0]["kernel_us"] == 8
    assert "the host added 20.00" in pk("history", "show", 1).stdout
    run((8, 40, 1.6))
    assert pk("report", "-o", "page.html").returncode == 0
    page = Path("page.html").read_text()
    assert "waits for the host added 20.00" in page and "<small>kernel 8.00" in page
    assert "delays can explain the difference" in page


def test_a_quieter_host_makes_no_new_best_and_python_still_costs(run):
    run((8, 40, 2))
    shown = run((8, 40, 1), flag=None)
    assert "new best" not in shown and "the host's delays can explain the difference" in shown
    assert run((8, 40, 3))["change"]["within_noise"]
    python = run((8, 70, 1))["change"]
    assert (python["ratio"], python["within_noise"]) == (pytest.approx(18 / 8), False)
    assert "a new best: 25.0% less" in run((6, 40, 1), flag=None)


def test_a_gain_that_the_host_hides_is_shown_and_keeps_a_slower_kernel_from_being_the_best(run):
    run((10, 40, 1))
    change = run((8, 40, 2))["change"]
    assert (change["within_noise"], change["own"]) == (True, {"ratio": 0.8, "within_noise": False})
    shown = run((9, 40, 1), flag=None)
    assert "new best" not in shown and "in run 2" in shown and "it is slower, at 1.12×" in shown


def test_runs_without_the_figures_or_with_damaged_ones_still_compare(run):
    assert "kernel_us" not in run(8)
    assert run((8, 40, 2))["change"]["within_noise"]
    assert not run((12, 40, 2))["change"]["within_noise"]
    execute("UPDATE host_times SET pace_us = 'x'")
    assert [each["kernel_us"] for each in json.loads(pk("history", "--json").stdout)["runs"]] == [
        None
    ] * 3
    assert "a new best" in run((6, 40, 1), flag=None)


@pytest.mark.finds("host-delays")
@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ((8, 40, 2), (8, 40, 1), "no-difference"),
        ((10, 40, 1), (8, 40, 2), "faster"),
        ((8, 40, 2), (8, 70, 2), "slower"),
        ((8, 400, 1), (8, 420, 1), "slower"),
    ],
)
def test_compare_goes_by_the_files_own_times(run, a, b, verdict):
    found = run(a, b)
    assert (found["verdict"], codes(found)) == (verdict, ["host-delays"])
    assert found["cases"][0]["kernel_us"] == pytest.approx([a[0], b[0]])
    assert "B's kernel" in run(a, b, flag=None)


def test_compare_claims_no_gain_that_both_files_python_hides(run):
    found = run((40, 200, 1), (20, 220, 1))
    assert (found["verdict"], codes(found)) == ("no-difference", ["host-delays"])


def test_the_host_decides_neither_a_search_nor_its_final_round():
    small_problem(edge_cases={})
    calls = "{10: (10, 40, 1), 9: (9, 40, 1), 8: (8.5, 40, 3), 7: (7, 100, 1)}[COST]"
    costing("7,8,9,10", returning(calls))
    status, found = tune()
    assert (status, found["best"]["knobs"], found["best"]["score_us"]) == (
        0,
        {"COST": 8},
        pytest.approx(8.5),
    )
    assert [each["knobs"]["COST"] for each in found["trials"] if each["status"] == "pruned"] == [7]
