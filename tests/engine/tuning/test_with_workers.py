"""`pk tune` with real workers and checks. The times are made up, so that winners are certain."""

import json
import re
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from popcorn_kit.engine.session import Session
from popcorn_kit.engine.tuning import final_round
from popcorn_kit.model import protocol
from tests.support.kit import HAS, HEADER, pk, write
from tests.support.problems import small_problem
from tests.support.searches import READER, costing, statuses, tune


@pytest.fixture(autouse=True)
def problem():
    odd = [{"size": size, "contention": 10, "seed": 1} for size in (48, 300_000)]
    return small_problem(edge_cases={"odd sizes": odd})


@pytest.fixture(autouse=True)
def made_up_times(monkeypatch):
    """A call takes COST µs. A worker's first calls are late."""
    real = Session.run

    def run(session, request, *limit):
        outcome = real(session, request, *limit)
        if not (isinstance(request, protocol.Time) and request.count):
            return outcome
        cost = int(re.search(r"COST =? ?(\d+)", session.submission.bundle.text)[1])
        calls = vars(session).setdefault("calls", count())
        samples = tuple(cost + 20 * (next(calls) < 4) for _ in outcome.observation.samples_us)
        return replace(outcome, observation=replace(outcome.observation, samples_us=samples))

    monkeypatch.setattr(Session, "run", run)
    monkeypatch.setattr(final_round, "FINALISTS", 1)


def test_only_a_variant_that_passes_everything_can_win():
    body = """
import os, time
assert COST != 1, "too few"
# %REQUIRE% cost != 9
def custom_kernel(data):
    x, out = data
    if COST == 2: os.abort()
    if COST == 3: time.sleep(600)
    if COST == 4: return out
    is_wrong = (COST, len(x)) in ((5, 48), (6, 4096), (6, 65536), (7, 300_000))
    return x.bincount(minlength=256) + is_wrong
"""
    before = costing("1,2,3,4,5,6,7,8,9,10,40", body).read_text()
    status, found = tune("-o", "best.py", "--csv", "all.csv", "--timeout", 8, "--jobs", 10)
    assert (status, found["space"], found["best"]["knobs"]) == (0, 10, {"COST": 8})
    assert (found["best"]["score_us"], found["best"]["verdict"]) == (pytest.approx(8), "faster")
    by_cost = statuses(found)
    assert by_cost.pop(10) in ("ok", "pruned")  # by whether it is timed before the winner
    assert by_cost == {
        **{1: "dropped", 2: "crash", 3: "timeout", 8: "ok", 40: "pruned"},
        **dict.fromkeys((4, 5, 6, 7), "wrong"),
    }
    assert Path("best.py").read_text() == before.replace("COST = 10", "COST = 8")
    assert Path("k.py").read_text() == before
    assert len(Path("all.csv").read_text().splitlines()) == 11
    assert pk("history", "restore", found["runs"][0], "-o", "again.py").returncode == 0
    assert Path("again.py").read_text() == Path("best.py").read_text()
    shown = pk("history", "show", found["runs"][0]).stdout
    assert re.search(r"\n +7 +wrong *\n +8 +8\.00\*", shown)
    assert "10 of 10 variants (100.0%), the full grid" in shown


@pytest.mark.nvcc
def test_compiled_variants_get_their_macros_and_are_dropped_by_their_guards():
    write(
        "k.cu",
        """
        // %CHOICE% COST cost 1,2,3,4,5
        #if TUNE_BASE
        #define COST 10
        #elif COST == 1
        #error "too few"
        #elif COST == 3
        a typo
        #endif
        static_assert(COST != 2, "too few still");
        extern "C" int excess() { return COST == 4; }
        """,
    )
    body = """
import ctypes
from torch.utils.cpp_extension import load_inline
try:
    built = load_inline("k", SOURCE, no_implicit_headers=True, is_python_module=False)
    excess = ctypes.CDLL(built).excess
except RuntimeError:
    excess = int
def custom_kernel(data):
    return data[0].bincount(minlength=256) + excess()
"""
    write("k.py", READER + body, HEADER)
    status, found = tune("-o", "my best")
    assert statuses(found) == {1: "dropped", 2: "dropped", 3: "build-error", 4: "wrong", 5: "ok"}
    assert (status, found["base_us"]) == (0, [10])
    assert Path("my best/k.cu").read_text() == "#define COST 5\n" + Path("k.cu").read_text()


@pytest.mark.nvcc
@pytest.mark.skipif(HAS["gpu"], reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_not_run():
    pk("new", "grayscale", "--lang", "cuda", "-o", "k.py")
    done = pk("tune", "k.py", "--json")
    assert (done.returncode, json.loads(done.stdout)["best"]) == (3, None)


@pytest.mark.gpu
def test_variants_that_spin_or_fault_on_the_gpu_do_not_harm_their_batch():
    pk("new", "histogram_v2", "--lang", "cuda", "-o", "k.py")
    faults = "while (COST == 1 && clock64() > 0) __nanosleep(99);\n"
    faults += "if (COST == 2) out[1L << 40] = 1;\n"
    cuda = re.sub("// %.*", "", Path("k.cu").read_text())
    cuda = cuda.replace("  __shared__", f"{faults}  __shared__")
    write(
        "k.cu",
        f"#define COST 10  // %CHOICE% COST cost 1,2,3,2000\n{cuda}".replace(
            "THREADS = 256", "THREADS = COST > 99 ? COST : 256"
        ),
    )
    status, found = tune("--jobs", 4)
    assert statuses(found) == {1: "timeout", 2: "crash", 3: "ok", 2000: "crash"}
    assert (status, found["best"]["knobs"]) == (0, {"COST": 3})
