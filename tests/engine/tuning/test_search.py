"""Choosing variants, and reading their times, on made-up landscapes."""

import csv
import io
import math
from dataclasses import replace

import pytest

from popcorn_kit.engine.tuning import optuna_sampler
from popcorn_kit.engine.tuning.advice import advice
from popcorn_kit.engine.tuning.heatmaps import heatmaps
from popcorn_kit.engine.tuning.influence import influences
from popcorn_kit.engine.tuning.objectives import size_weights
from popcorn_kit.engine.tuning.resume import corrections, reusable
from popcorn_kit.engine.tuning.search import Search
from popcorn_kit.model.tuning import Finalist, Objective, Trial
from popcorn_kit.render.tuning_data import tuning_csv
from popcorn_kit.tune import Plan
from tests.support.results import landscape, swept

needs_optuna = pytest.mark.skipif(not optuna_sampler.is_installed(), reason="needs optuna")
BOWL = landscape("%RANGE% X x 0:19:1", "%RANGE% Y y 0:19:1", "%REQUIRE% X != 3")


def searched(space, plan, jobs=4, earlier=()):
    """Each trial takes a second. The best point is (13, 6), and every X of 7 is wrong."""
    asked = []
    search = Search(space, plan, jobs, lambda t: t.times_us and 1 / t.times_us[0], asked.__len__)
    search.resume(earlier)
    for batch in search.batches():
        assert len(batch) <= jobs
        for knobs in batch:
            asked.append(tuple(knobs.values()))
            time = 1 + math.hypot(knobs["X"] - 13, knobs["Y"] - 6) / 50
            search.add(Trial(knobs, "wrong") if knobs["X"] == 7 else Trial(knobs, "ok", (time,)))
    assert len(set(asked)) == len(asked)
    return search, asked


def test_a_grid_that_fits_the_budget_is_tried_whole():
    search, asked = searched(BOWL, Plan(budget=380))
    assert (search.method, len(asked), search.seconds_left) == ("grid", 380, 0)
    assert all(x != 3 for x, _ in asked)


@needs_optuna
@pytest.mark.parametrize("seed", range(3))
def test_a_quarter_of_the_grid_finds_its_best_point(seed):
    search, asked = searched(BOWL, Plan(budget=95, seed=seed))
    assert (search.method, len(asked), (13, 6) in asked) == ("optuna", 95, True)
    assert all(x != 3 for x, _ in asked)


def test_without_optuna_the_search_is_random_and_says_so(monkeypatch):
    monkeypatch.setattr(optuna_sampler, "is_installed", lambda: False)
    search, asked = searched(BOWL, Plan(trials=10))
    assert (search.method, len(asked)) == ("random", 10)
    found = advice(replace(swept()[1], method="random", finalists=()), BOWL)
    assert [each.code for each in found] == ["missing-dependency"]


def test_a_resumed_search_repeats_nothing_and_ignores_points_outside_its_space():
    first, before = searched(BOWL, Plan(trials=10))
    outside = [Trial({"X": 3, "Y": 0}, "ok", (0.1,)), Trial({"X": 99, "Y": 0}, "ok", (0.1,))]
    second, after = searched(BOWL, Plan(trials=25), earlier=[*first.trials.values(), *outside])
    assert (second.resumed, len(after), set(before) & set(after)) == (10, 15, set())


def test_a_huge_space_is_searched():
    space = landscape(*(f"%RANGE% {name} {name.lower()} 0:99999999:1" for name in "XYZW"))
    assert len(searched(space, Plan(trials=20))[1]) == 20


def test_the_weighted_score_is_cccls():
    weights = size_weights([2**n for n in (20, 16, 24, 28, 32)])
    assert weights == pytest.approx([0.199, 0.135, 0.218, 0.223, 0.225], abs=6e-4)
    assert size_weights([1, 2, 2])[0] == pytest.approx(size_weights([1, 2])[0])
    weighted = Objective(({}, {}), "geom", (0.25, 0.75))
    assert weighted.speedup([4, 4], [1, 8]) == 0.25 * 4 + 0.75 * 0.5
    assert replace(weighted, weights=()).speedup([4, 4], [1, 4]) == pytest.approx(2)


def test_the_knobs_that_matter_come_first():
    found = {each.knob.name: each for each in influences(swept()[1])}
    assert list(found) == ["BLOCK", "METHOD", "GRID", "IDLE"]
    assert (found["BLOCK"].best, found["BLOCK"].worst, round(found["IDLE"].share, 9)) == (
        256,
        64,
        0,
    )
    assert found["BLOCK"].cost == pytest.approx(4)


def test_there_is_a_map_for_each_case_and_algorithm_over_any_two_knobs():
    tuning = swept()[1]
    maps = list(heatmaps(tuning))
    assert [(m.case["size"], m.algorithm) for m in maps] == [
        (size, f"method {name}") for size in (1, 2) for name in ("plain", "tiled")
    ]
    last = maps[-1]
    assert (last.axes, last.rows, last.columns) == (("block", "grid"), (64, 128, 256), (8, 16))
    assert (last.best, last.cells[256, 16], last.cells[64, 8]) == ((256, 16), 20, "wrong")
    assert (last.shade((256, 16)), last.shade((64, 16)), last.shade((64, 8))) == (0, 4, None)
    assert maps[-2].shade((64, 8)) == 5  # the algorithms share one scale
    across = list(heatmaps(tuning, ["GRID", "Method"]))
    assert [(m.axes, m.algorithm) for m in across] == [(("grid", "method"), "")] * 2
    assert across[0].cells[16, "plain"] == 15
    assert len(list(heatmaps(tuning, ["block", "grid", "idle"]))) == 4


def test_an_edge_is_named_unless_a_requirement_or_a_switch_makes_it():
    space, tuning = swept()

    def edges(space, **knobs):
        best = replace(tuning.best, knobs=tuning.best.knobs | knobs)
        found = advice(replace(tuning, finalists=(best,)), space)
        return " ".join(each.message for each in found if each.code == "range-edge")

    assert "BLOCK = 256 is the highest value; GRID = 16 is the highest value." in edges(space)
    pinned = swept("%REQUIRE% GRID == 16")[0]
    assert edges(pinned, BLOCK=128) == ""
    base = Finalist({}, tuning.base_us)
    assert [f.code for f in advice(replace(tuning, finalists=(base,)), space)] == ["no-gain"]


def test_the_csv_has_every_trial_the_fastest_first():
    rows = list(csv.DictReader(io.StringIO(tuning_csv(swept()[1]))))
    assert (len(rows), rows[0]["variant"]) == (24, "method_tiled.block_256.grid_16.idle_0")
    assert (rows[0]["us at size: 2; seed: 1"], rows[0]["speedup"]) == ("20.0", "4.0")
    assert (rows[-1]["status"], rows[-1]["speedup"], rows[-1]["message"]) == ("wrong", "", "'=1+1")


def test_few_allowed_combinations_among_many_are_all_found():
    lines = "%RANGE% X x 1:400:1", "%RANGE% Y y 1:100:1", "%RANGE% Z z 1:8:1"
    assert len(searched(landscape(*lines, "%REQUIRE% X == 9 && Y == 9"), Plan())[1]) == 8


def test_a_knob_does_not_matter_just_because_all_its_values_differ():
    space = landscape("%RANGE% X x 0:99:1", "%RANGE% Y y 0:99:1")
    trials = tuple(Trial({"X": n, "Y": n * 37 % 50}, "ok", (1 + n,) * 2) for n in range(50))
    x, y = influences(replace(swept()[1], knobs=space.knobs, trials=trials))
    assert (x.knob.name, x.share > 0.8, y.share < 0.2) == ("X", True, True)


def test_earlier_times_follow_the_machines_speed_and_a_new_timeout_gives_a_new_try():
    tuning = swept()[1]
    assert corrections(tuning, lambda knobs: Trial(knobs, "ok", (10.2, 20.4))) == []
    scaled = corrections(tuning, lambda knobs: Trial(knobs, "ok", (5, 20)))
    assert (len(scaled), scaled[0].times_us, scaled[-1].times_us) == (22, (5, 20), (42, 168))
    hung = [Trial({}, "timeout", timeout=6)]
    assert (reusable(hung, 6), reusable(hung, 60)) == (hung, [])


@pytest.mark.finds("board-slower")
def test_a_winner_on_chosen_cases_that_costs_the_boards_score_is_named():
    space, tuning = swept()
    chosen = replace(tuning, objective=replace(tuning.objective, is_chosen=True))
    for before, expected in ((5, True), (9.9, False)):
        found = advice(replace(chosen, base_score_us=before), space)
        assert ("board-slower" in [each.code for each in found]) == expected
