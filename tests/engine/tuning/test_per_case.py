"""`pk tune --per-case`, and the merging of variants."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from popcorn_kit.source.submission.merge import Choice, merged
from tests.support.fake_host import returning
from tests.support.kit import HEADER, pk, pk_json, write
from tests.support.problems import small_problem

KNOB = "TILE = 2  # %CHOICE% TILE tile 1,2,4\n"


@pytest.fixture
def tune(host):
    sizes = [{"size": n, "contention": 10, "seed": 5} for n in (1024, 2048, 4096)]
    problem = small_problem(ranking_by="geom", benchmarks=[*sizes, {**sizes[2], "contention": 90}])

    def run(text, *options):
        file = write("k.py", text, HEADER)
        return pk("tune", file, "--per-case", "--problem", problem, "--rounds", 3, *options)

    return run


def test_each_case_gets_its_winner_though_that_is_wrong_elsewhere(tune):
    cost = "'wrong' if TILE == 4 and case['size'] < 4096 else 10 + abs(case['size'] / 1024 - TILE)"
    done = tune(KNOB + returning(cost), "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["files"]) == (0, ["k_per_case.py"])
    assert [each["best"]["knobs"].get("TILE") for each in found["per_case"]] == [1, 2, 4]
    assert [len(each["objective"]["cases"]) for each in found["per_case"]] == [1, 1, 2]
    assert found["results"][0]["score_us"] == pytest.approx(10)
    status, packed = pk_json("pack", "k_per_case.py", "--no-check")
    assert (status, packed["findings"]) == (0, [])
    assert tune(KNOB + returning(cost)).returncode == 2


def test_a_merged_file_that_fails_its_check_is_not_written(tune):
    done = tune(KNOB + returning("'wrong' if case['size'] == 5120 else TILE"))
    assert (done.returncode, Path("k_per_case.py").exists()) == (1, False)
    assert "tile_1" in done.stdout


VARIANT = '''
from __future__ import annotations
import math
SIZE = {size}
calls = 0
TEXT = f"""a
{{SIZE}} // %CHOICE% SIZE size 1,2
"""
PLAIN = "b\\nc\\nd"
def load_inline(name): return name
class Shape:
    SIZE = SIZE * 10
    def own(self): return SIZE
def scaled(SIZE, by=SIZE): return SIZE * by
def custom_kernel(data):
    global calls
    calls += 1
    sizes = [SIZE for SIZE in (7,)]
    try: math.sqrt(-1)
    except ValueError as TEXT2: pass
    parts = Shape.SIZE, Shape().own(), scaled(SIZE=100), sizes, SIZE, (lambda: calls)()
    return (*parts, TEXT, PLAIN, load_inline(name="x"))
'''


def test_merged_variants_behave_as_they_do_alone_and_share_nothing():
    choice = Choice("two", VARIANT.format(size=2), [{"data.shape": "(2,)"}])
    scope = {}
    exec(text := merged(VARIANT.format(size=1), [choice], ["data.shape"]), scope)
    results = [scope["custom_kernel"](SimpleNamespace(shape=(n,))) for n in (2, 5, 2)]
    assert results == [
        (10 * size, size, 100 * size, [7], size, calls, f"a\n{size}\n", "b\nc\nd", name)
        for size, calls, name in ((2, 1, "x_v1"), (1, 1, "x_v0"), (2, 2, "x_v1"))
    ]
    assert "%CHOICE%" not in text


def test_variants_that_would_share_an_operators_name_are_refused_before_the_search(tune, host):
    done = tune(KNOB + "SOURCE = 'TORCH_LIBRARY(ops, m) {}'\n" + returning("TILE"))
    assert (done.returncode, "TORCH_LIBRARY" in done.stderr, host.workers) == (2, True, [])


def test_a_gain_that_the_merging_loses_is_reported(tune):
    text = KNOB + "SETTINGS = vars().setdefault('shared', {})\nSETTINGS['tile'] = TILE\n"
    cost = "10 + 9 * abs(case['size'] / 1024 - SETTINGS['tile'])"
    found = json.loads(tune(text + returning(cost), "--json").stdout)
    assert {each["code"] for each in found["results"][0]["findings"]} == {"no-gain"}
