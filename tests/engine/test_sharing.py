"""Other runs on the GPU delay a check, but change neither its times nor its verdict."""

from types import SimpleNamespace

import pytest

from popcorn_kit.check import check
from popcorn_kit.model import protocol as p
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.progress import LongWait
from popcorn_kit.model.stats import SEED_STEP
from tests.support.fake_host import returning
from tests.support.kit import HEADER, codes, pk_json, write
from tests.support.problems import small_problem

OUT_OF_MEMORY = "raise RuntimeError('CUDA out of memory')"
BAD_ADDRESS = "raise RuntimeError('CUDA error: an illegal memory access was encountered')"


def accesses(host, kind):
    return {turn.access for turn in host.turns if isinstance(p.innermost(turn), kind)}


def test_only_timings_large_cases_and_files_that_autotune_have_the_gpu_alone(host):
    large = {"size": 1 << 30, "contention": 10, "seed": 5}
    problem = small_problem(edge_cases={}, benchmarks=[large])
    assert pk_json("check", write("k.py", returning(), HEADER), "--problem", problem)[0] == 0
    assert (accesses(host, p.Load), accesses(host, p.Time | p.Trace)) == ({"shared"}, {"alone"})
    cases = [(p.innermost(turn), turn.access) for turn in host.turns]
    official = {(r.spec["size"] >> 30, how) for r, how in cases if isinstance(r, p.Official)}
    assert official == {(0, "shared"), (1, "alone")}
    host.turns.clear()
    pk_json("check", write("k.py", f"autotune = 1\n{returning()}", HEADER), "--problem", problem)
    assert accesses(host, object) == {"alone"}


def test_a_long_wait_is_logged_once_with_who_is_ahead(host):
    waits = [p.Waiting(("timing a.py", "checking b.py"), 0.6)] * 3
    host.events_of = lambda turn: waits if isinstance(turn.request, p.Load) else ()
    said = []
    check(write("k.py", returning(), HEADER), bench=False, context=RunContext(said.append))
    waiting = [each for each in said if "waiting for another run" in each]
    assert [isinstance(each, LongWait) for each in waiting] == [True, False]
    assert waiting[0].endswith("H100 80GB HBM3: timing a.py, then 1 more")


@pytest.mark.parametrize(
    ("fault", "others_gib", "when", "verdict", "found"),
    [
        (OUT_OF_MEMORY, 1, "crowded", "pass", []),
        (OUT_OF_MEMORY, 1, "len(CALLS) > 1", "fail", ["out-of-memory"]),  # a leak
        (BAD_ADDRESS, 60, "crowded", "partial", ["check-skipped"]),  # an unchecked cudaMalloc
        (BAD_ADDRESS, 1, "crowded", "fail", ["cuda-error"]),
    ],
)
def test_a_step_that_others_memory_may_have_spoilt_runs_again_after_them(
    host, monkeypatch, fault, others_gib, when, verdict, found
):
    monkeypatch.setattr("builtins.crowded", True, raising=False)

    def join_queue(uuid, label):
        assert sum(not worker.is_closed for worker in host.workers) == 1
        monkeypatch.setattr("builtins.crowded", False)
        host.events_of = lambda turn: ()
        return SimpleNamespace(wait=lambda seconds: (), close=lambda: None)

    host.join_queue, host.events_of = join_queue, lambda _: [p.Crowding(True, others_gib << 30)]
    source = f"""
        CALLS = []
        def custom_kernel(case):
            CALLS.append(case)
            if {when}: {fault}
            return 10
    """
    problem = small_problem(edge_cases={})
    _, result = pk_json("check", write("k.py", source, HEADER), "--problem", problem, "--no-bench")
    assert (result["verdict"] == "fail", codes(result)) == (verdict == "fail", found)
    assert (result["verdict"] == "pass") == (verdict == "pass")


def test_a_run_that_cannot_free_its_memory_keeps_the_gpu_until_its_worker_has_ended(host):
    ends = []
    turn = SimpleNamespace(wait=lambda _: (), close=lambda: ends.append(host.workers[0].is_closed))
    host.join_queue = lambda uuid, label: turn
    host.events_of = lambda turn: [p.Crowding(True, is_hoarding=turn.access != "held")]
    assert pk_json("check", write("k.py", returning(), HEADER))[0] == 0
    assert ({turn.access for turn in host.turns[1:]}, ends) == ({"held"}, [True])


def test_what_the_timed_calls_have_leaked_counts_in_the_retry_too(host):
    problem = small_problem(edge_cases={}, benchmarks=[{"size": 16, "contention": 10, "seed": 5}])
    source = f"""
        SEEDS = []
        def custom_kernel(case):
            SEEDS.append(case["seed"])
            if case["seed"] > 10**5 and 5 + {SEED_STEP} in SEEDS: {OUT_OF_MEMORY}
            return 10
    """
    host.events_of = lambda turn: [p.Crowding(has_company=True)]
    _, result = pk_json("check", write("k.py", source, HEADER), "--problem", problem)
    assert (result["verdict"], codes(result, "error")) == ("fail", ["out-of-memory"])
