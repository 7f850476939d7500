"""On a GPU, a check makes no call on a large case that another call stands for."""

from dataclasses import replace

import pytest

from popcorn_kit.model import protocol as p
from tests.support import fake_host
from tests.support.fake_host import BASELINES_US, returning
from tests.support.kit import HEADER, pk_json, write
from tests.support.problems import many_shapes

SMALL, LARGE, SCORED = ({"size": size, "seed": 1} for size in (16, 1 << 27, 1 << 28))


def requests_of_a_check(host, kind):
    problem = many_shapes(tests=[SMALL, LARGE], benchmarks=[SCORED])
    _, result = pk_json("check", write("k.py", returning(), HEADER), "--problem", problem)
    assert result["verdict"] == "pass"
    sent = (getattr(each, "request", each) for worker in host.workers for each in worker.requests)
    return [each for each in sent if isinstance(each, kind)]


def test_a_large_case_gets_three_guarded_calls_and_a_small_one_a_probe_too(host):
    sent = requests_of_a_check(host, p.Probe | p.Repeat)
    assert [each for each in sent if each.spec in (LARGE, SCORED)] == [
        p.Repeat(SCORED, 7, replaces_probe=True),
        p.Repeat(LARGE, 3, replaces_probe=True),
    ]
    assert [type(each) for each in sent if each.spec == SMALL] == [p.Probe, p.Repeat]


@pytest.mark.parametrize(
    ("sized_us", "timed_us", "counts"),
    [(1e6, 1.05e6, [1]), (1e6, 2e6, [1, None]), (200, 200, [None])],
)
def test_one_long_call_of_the_reference_is_enough_if_it_confirms_the_sizing(
    sized_us, timed_us, counts, host, monkeypatch, empty_cache
):
    sized, costs = fake_host._case, p.Costs(0, sized_us / 1e6, "", False)
    monkeypatch.setattr(fake_host, "_case", lambda spec: replace(sized(spec), costs=costs))
    monkeypatch.setitem(BASELINES_US, "eager", timed_us)
    timings = requests_of_a_check(host, p.Time)
    assert [each.count for each in timings if each.subject == "eager"] == counts
