"""The emulator's part in `--sanitize` and `pk profile` on a GPU. That part needs none itself."""

from functools import partial
from pathlib import Path

import pytest

from popcorn_kit.engine import beside_gpu
from popcorn_kit.engine.log import Log
from popcorn_kit.engine.plans.sanitizer import run_emulator
from popcorn_kit.engine.verdict import findings_of
from popcorn_kit.errors import KitError
from popcorn_kit.model.context import RunContext
from popcorn_kit.options import Options
from popcorn_kit.profile import _count_beside_gpu
from popcorn_kit.source.submission import read_submission
from tests.support.kit import HAS, HEADER, pk, write

SMALL = {"size": 5120, "contention": 10, "seed": 1}


def log_for(file="k.py"):
    return Log(read_submission(Path(file), None), Options(), RunContext())


def count_beside_gpu(log):
    plan = partial(_count_beside_gpu, log=log, case="scored", traced=SMALL)
    return beside_gpu.emulate(log, plan, "The lines were not counted.")


def found(log):
    return [(each.code, each.effect) for each in findings_of(log)]


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("first_line", "expected"),
    [
        ("pass", ("race", "fail")),
        ("raise ValueError", ("check-skipped", "warn")),
        ("return data[1]", ("check-skipped", "warn")),
    ],
)
def test_a_race_is_found_or_else_said_to_be_unchecked(first_line, expected):
    pk("new", "histogram_v2", "--lang", "cuda", "-o", "k.py")
    write("k.cu", Path("k.cu").read_text().replace("= 0;\n  __syncthreads();", "= 0;"))
    write("k.py", Path("k.py").read_text().replace("output_t:\n", f"output_t:\n    {first_line}\n"))
    run_emulator(log := log_for())
    assert found(log) == [expected]


@pytest.mark.skipif(not HAS["triton"], reason="needs triton")
@pytest.mark.finds("not-emulated")
def test_an_autotuners_trials_are_not_counted():
    source = """
        import triton
        import triton.language as tl
        @triton.autotune([triton.Config({}, num_warps=n) for n in (1, 2)], [])
        @triton.jit
        def clear(out):
            tl.store(out + tl.arange(0, 256), 0)
        def custom_kernel(data):
            clear[(1,)](data[1])
    """
    log = log_for(write("k.py", source, HEADER))
    counted = count_beside_gpu(log)
    assert sum(line.counts.global_bytes for line in counted.lines) == 256 * 8
    assert found(log) == [("not-emulated", "warn")]


def test_a_problem_that_cannot_be_emulated_costs_no_result(monkeypatch):
    def refuse(*arguments):
        raise KitError("The code of the problem failed.")

    monkeypatch.setattr(beside_gpu, "open_session", refuse)
    log = log_for(write("k.py", "def custom_kernel(data): pass", HEADER))
    assert count_beside_gpu(log) is None
    assert found(log) == [("check-skipped", "warn")]
