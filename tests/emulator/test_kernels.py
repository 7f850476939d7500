"""Right kernels give the right results, and raise nothing."""

import ctypes
import math
import shutil
import subprocess
import sys

import numpy as np
import pytest

from popcorn_kit.emulator.limits import CudaError
from popcorn_kit.emulator.models import MODELS
from tests.support.emulating import DEVICES, Emulated, aligned
from tests.support.kit import HAS, ROOT

pytestmark = pytest.mark.nvcc
IDIOMS, MATRICES = (
    (ROOT / f"tests/data/emulator/{n}.cu").read_text() for n in ("idioms", "matrices")
)


def halvings(value):
    return 0 if value <= 1 else halvings(3 * value + 1) if value % 2 else 1 + halvings(value // 2)


# By kernel: thread t's result, where the input is 0, 1, 2...
EXPECTED = {
    "exits_before_barrier": lambda t: max(99 - t, 0),
    "all_set_a_flag": lambda t: 1,
    "writes_to_a_dummy_slot": lambda t: t % 64,
    "reduces_through_volatile": lambda t: 0 if t else 8128,
    "swaps_in_a_loop": lambda t: 127,
    "takes_a_lock": lambda t: 8128,
    "hands_over_by_named_barrier": lambda t: 127 - t if t < 64 else 0,
    "syncs_in_both_branches": lambda t: -(t // 2) if t % 2 else t + 1,
    "votes_and_matches": lambda t: 731_416 + 1_000_000 * (t < 32),
    "scans_in_segments": lambda t: sum(range(t // 8 * 8, t + 1)),
    "meets_after_a_loop": lambda t: halvings(t) + 32_000,
    "reduces_in_tiles": lambda t: sum(range(t // 16 * 16, t // 16 * 16 + 16)),
    "calls_a_function": lambda t: (3, 1, 4, 1)[t % 4] + (10, 20)[t // 64] + 100 * (t % 4),
    "uses_library_math": lambda t: pytest.approx(
        1000 * (math.sin(1e10 * t) + 1.01**t + math.erf(t / 64)), abs=0.51
    ),
}


def launch(name, grid=1, block=128, n=128, **config):
    gpu = Emulated.cuda(IDIOMS)
    x, out = aligned(np.arange(1024, dtype=np.int32)), aligned(np.zeros(1024, np.int32))
    return gpu.launch(name, grid, block, x, out, n, **config), out.tolist()


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.parametrize("device", DEVICES)
def test_idiom(device, name):
    x, out = aligned(np.arange(128, dtype=np.int32)), aligned(np.zeros(128, np.int32))
    device.cuda(IDIOMS).run(name, 1, 128, x, out, 128)
    assert out.tolist() == list(map(EXPECTED[name], range(128)))


def test_printf(capfd):
    assert launch("prints")[0] is None
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == "5% of 2.50 10000000000\n"


def test_what_is_lacking_matters_only_if_a_thread_reaches_it():
    assert launch("recurses", n=2)[1][:4] == [0, 1, 0, 1]
    stop, _ = launch("recurses", n=5)
    assert (stop.code, "lacks recursive functions" in stop.message) == ("needs-gpu", True)


def test_a_grid_barrier_needs_a_cooperative_launch_that_fits():
    stop, out = launch("sums_over_the_grid", 200, 64, is_cooperative=True)
    assert (stop, set(out[:200])) == (None, {19900})
    assert launch("sums_over_the_grid", 200, 64)[0].code == "cuda-error"
    with pytest.raises(CudaError, match="the H100 holds 264"):
        launch("sums_over_the_grid", 265, 1024, is_cooperative=True)


def test_blocks_can_wait_for_as_many_as_the_gpu_holds():
    stop, out = launch("waits_for_all_blocks", 264, 1024)
    assert (stop, out[0]) == (None, 264)
    assert launch("waits_for_all_blocks", 265, 1024)[0].code == "deadlock"


def test_a_cluster_shares_memory_while_its_blocks_live():
    stop, out = launch("sums_over_a_cluster", 8, 64)
    assert (stop, out[:8]) == (None, [sum(range(256))] * 4 + [sum(range(256, 512))] * 4)
    assert "with a cluster barrier" in launch("sums_over_a_cluster", 8, 64, n=0)[0].message
    with pytest.raises(CudaError, match="must divide the grid"):
        launch("sums_over_a_cluster", 6, 64)


@pytest.mark.parametrize(
    ("name", "shape", "element", "total"),
    [
        ("by_ldmatrix", (16, 8, 16), np.float16, np.float32),
        ("wmma_f16", (16, 16, 16), np.float16, np.float32),
        ("wmma_f16_wide", (8, 32, 16), np.float16, np.float16),
        ("wmma_tf32", (16, 16, 8), np.float32, np.float32),
        ("wmma_s8", (16, 16, 16), np.int8, np.int32),
        ("wmma_f64", (8, 8, 4), np.float64, np.float64),
    ],
)
@pytest.mark.parametrize("device", DEVICES)
def test_tensor_cores(device, name, shape, element, total):
    (m, n, k), rng = shape, np.random.default_rng(0)
    a, b, c = (rng.integers(-9, 9, size) for size in ((m, k), (k, n), (m, n)))
    c *= name != "by_ldmatrix"
    # tf32 drops the low 13 bits of its operands.
    noise = 1 + 2.0**-12 if name == "wmma_tf32" else 1
    arrays = (
        aligned((a * noise).astype(element)),
        aligned(b.astype(element)),
        aligned(c.astype(total)),
    )
    device.cuda(MATRICES).run(name, 1, 32, *arrays)
    assert (arrays[2] == a @ b + c).all()


@pytest.mark.parametrize("device", DEVICES)
def test_movmatrix(device):
    matrix = aligned(np.arange(64, dtype=np.uint16).reshape(8, 8))
    device.cuda(MATRICES).run("transposes", 1, 32, matrix, result := aligned(matrix))
    assert (result == matrix.T).all()


@pytest.mark.long
@pytest.mark.skipif(not HAS["triton"] or HAS["gpu"], reason="needs triton, and no GPU")
@pytest.mark.parametrize(("gpu", "count"), [("A100", 3), ("H100", 7)])
def test_tritons_tensor_core_code_and_tensor_copies(gpu, count):
    shutil.copy(ROOT / "tests/data/emulator/triton_kernels.py", "submission.py")
    done = subprocess.run([sys.executable, "submission.py", gpu], capture_output=True, text=True)
    assert done.stdout == f"right: {count}\n", done.stderr


# cudaOccupancyMaxActiveClusters on an H100, for clusters of 2 to 16 blocks.
@pytest.mark.parametrize(
    ("blocks_per_multiprocessor", "answers"),
    [
        (1, "66 39 30 22 17 15 15 9 7 7 7 7 7 7 7"),
        (2, "132 79 62 47 39 32 30 23 21 16 16 14 14 14 14"),
        (3, "198 124 92 69 62 47 45 37 30 28 28 23 21 21 21"),
        (16, "528 327 248 193 163 139 124 102 88 81 74 67 65 58 58"),
    ],
)
def test_clusters_fit_as_on_an_h100(blocks_per_multiprocessor, answers):
    held = [MODELS["H100"].clusters(size, blocks_per_multiprocessor) for size in range(2, 17)]
    assert held == list(map(int, answers.split()))
