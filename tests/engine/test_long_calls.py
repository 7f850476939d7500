"""On a GPU, a check makes no call on a large case that another call stands for."""

from dataclasses import replace

import pytest

from popcorn_kit.engine.plans import strict
from popcorn_kit.engine.steps import Step
from popcorn_kit.model import protocol as p
from tests.support import fake_host
from tests.support.fake_host import BASELINES_US, returning
from tests.support.kit import HEADER, codes, pk_json, write
from tests.support.problems import many_shapes, small_problem

SMALL, LARGE, SCORED = ({"size": size, "seed": 1} for size in (16, 1 << 27, 1 << 28))


def requests_of_a_check(host, kind):
    problem = many_shapes(tests=[SMALL, LARGE], benchmarks=[SCORED])
    _, result = pk_json("check", write("k.py", returning(), HEADER), "--problem", problem)
    assert result["verdict"] == "pass"
    sent = (getattr(each, "request", each) for worker in host.workers for each in worker.requests)
    return [each for each in sent if isinstance(each, kind)]


def test_a_large_cases_probe_is_part_of_its_repeat(host):
    sent = requests_of_a_check(host, p.Probe | p.Repeat)
    assert [each for each in sent if each.spec in (LARGE, SCORED)] == [
        p.Repeat(SCORED, 7, includes_probe=True),
        p.Repeat(LARGE, 2, includes_probe=True),
    ]
    assert [type(each) for each in sent if each.spec == SMALL] == [p.Probe, p.Repeat]


SKIPS_IF_UNCHANGED = """
    if "x" in kept and kept["out"] is out and torch.equal(kept["x"], x):
        return out
    kept.update(x=x.clone(), out=out)
    return out.copy_(x.bincount(minlength=256))
"""
KEEPS_RESULTS = """
    return kept.setdefault(id(x), (x, x.bincount(minlength=256)))[1]
"""
KEEPS_SCRATCH = """
    return kept.setdefault(0, torch.empty_like(out)).copy_(x.bincount(minlength=256))
"""
# As on a GPU: other values take a gigabyte of scratch, and are right only where that lacks poison.
OUTGROWS_THE_POISON = """
    import sys
    sys.modules["popcorn_kit.worker.device"].bytes_ever_allocated = lambda: kept.get("bytes", 0)
    first = kept.setdefault(id(x), (x, x.clone()))[1]
    if not torch.equal(first, x):
        kept["bytes"] = kept.get("bytes", 0) + (1 << 30)
    return x.bincount(minlength=256) + (kept.get("bytes", 0) > 1 << 30)
"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (SKIPS_IF_UNCHANGED, ["flaky-result"]),
        (KEEPS_RESULTS, ["stale-result"]),
        (KEEPS_SCRATCH, []),
        (OUTGROWS_THE_POISON, ["flaky-result"]),
    ],
    ids=["skips if unchanged", "keeps results", "keeps scratch", "outgrows the poison"],
)
def test_a_repeat_with_its_probe_finds_what_either_does(body, expected, monkeypatch):
    def steps(session, cases):
        return [Step("repeat", p.Repeat(cases[0].spec, 2, includes_probe=True))]

    monkeypatch.setattr(strict, "_probes_and_repeats", steps)
    monkeypatch.setattr(strict, "_at_least_once", lambda *_: iter(()))
    source = f"import torch\nkept = {{}}\ndef custom_kernel(data):\n    x, out = data{body}"
    options = "--problem", small_problem(), "--case", "scored", "--no-bench"
    assert codes(pk_json("check", write("k.py", source, HEADER), *options)[1]) == expected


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
