"""What the race detector makes of Triton's and Gluon's kernels, and of the autotuner's calls."""

import shutil
import subprocess
import sys

import pytest

from tests.support.kit import HAS, HEADER, ROOT, pk_json, write
from tests.support.problems import small_problem

pytestmark = pytest.mark.skipif(not HAS["triton"], reason="needs triton")


def test_dropped_loads_raise_nothing_and_the_kernel_decides_what_is_gluon():
    shutil.copy(ROOT / "tests/data/emulator/triton_races.py", "submission.py")
    done = subprocess.run([sys.executable, "submission.py"], capture_output=True, text=True)
    assert done.stdout.split("\n") == [
        "increments: right, shared memory unchecked",
        "reverses: race, shared memory unchecked",
        "doubles_in_gluon: right, shared memory checked",
        "",
    ], done.stderr


def test_a_kernel_that_the_autotuner_repeats_is_told_so():
    source = """
        import triton
        import triton.language as tl

        @triton.autotune([triton.Config({"BLOCK": b}) for b in (128, 256)], key=["n"])
        @triton.jit
        def count(x, out, n, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.atomic_add(out + tl.load(x + at, at < n, 0).to(tl.int32), 1, at < n, sem="relaxed")

        def custom_kernel(data):
            x, out = data
            count[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out.zero_(), len(x))
            return out
    """
    flags = "--problem", small_problem(edge_cases={}), "--device", "cpu"
    status, result = pk_json("check", write("k.py", source, HEADER), *flags)
    (error,) = (each for each in result["findings"] if each["severity"] == "error")
    assert (status, "reset_to_zero" in error["message"]) == (1, True)
