"""Kernels on a scored case that is too large to run whole without a GPU."""

import json

import pytest

from tests.support.kit import codes, finding, pk, pk_json, write
from tests.support.problems import many_shapes

pytestmark = pytest.mark.nvcc
ON_CPU = "--device", "cpu"
LARGE = "batch: 8192; n: 64; seed: 6"
FILE = '''
import ctypes
import torch
from torch.utils.cpp_extension import load_inline

SOURCE = """
enum Mistake { NONE, GRID_Y, OVERRUN, CAPPED, WRONG_TAIL, THROUGH_INDICES };
__global__ void count(int* indices, int size) {
  const int i = blockIdx.x * 256 + threadIdx.x;
  if (i < size) indices[i] = i + 1;
}
__global__ void gather(const float* x, const int* indices, float* out, int size) {
  const int i = blockIdx.x * 256 + threadIdx.x;
  __shared__ int is_positive;
  if (i < size) is_positive = indices[i / 2] > 0;  // all threads write the same value
  __syncthreads();
  if (i < size) out[size - 1 - i] = is_positive * fabsf(x[indices[size - 1 - i] - 1]);
}
__global__ void absolute(const float* x, float* out, int size, int tail) {
  const int i = (blockIdx.x + blockIdx.y) * 256 + threadIdx.x;
  if (i < size) out[i] = fabsf(x[i]) + (i >= tail);
}
extern "C" int launch(const float* x, float* out, int* indices, int size, Mistake mistake) {
  const int blocks = (size + 255) / 256, is_large = size > 1 << 16;
  if (mistake == THROUGH_INDICES) {
    count<<<blocks, 256>>>(indices, size);
    gather<<<blocks, 256>>>(x, indices, out, size);
  } else {
    const int along_x = mistake == CAPPED ? min(blocks, 256) : blocks + (mistake == OVERRUN);
    absolute<<<mistake == GRID_Y ? dim3(1, blocks) : dim3(along_x), 256>>>(
        x, out, size + is_large * (mistake == OVERRUN), size - is_large * (mistake == WRONG_TAIL));
  }
  return cudaGetLastError();
}
"""
path = load_inline("k", "", SOURCE, no_implicit_headers=True, is_python_module=False)
launch = ctypes.CDLL(path).launch
launch.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int] * 2
MISTAKE = {mistake}
SLACK = 0  # %CHOICE% SLACK slack 0,1

def custom_kernel(data):
    if not {condition}:
        return data.abs()
    out, indices = torch.empty_like(data), torch.zeros_like(data, dtype=torch.int32)
    if error := launch(data.data_ptr(), out.data_ptr(), indices.data_ptr(), data.numel(), MISTAKE):
        raise RuntimeError(f"CUDA error {{error}}")
    return out
'''
MISTAKES = ("none", "grid_y", "overrun", "capped", "wrong_tail", "through_indices")


def kernel(mistake="none", condition="True"):
    text = FILE.replace("{mistake}", str(MISTAKES.index(mistake))).replace("{condition}", condition)
    return write("k.py", text.replace("{{error}}", "{error}"))


def check(mistake, *flags, **changes):
    problem = many_shapes(**changes)
    return pk_json("check", kernel(mistake), "--problem", problem, *ON_CPU, *flags)


@pytest.mark.parametrize("mistake", ["none", "through_indices", "capped"])
def test_a_sample_that_finds_nothing_is_neither_a_pass_nor_a_failure(mistake):
    status, result = check(mistake)
    assert (status, result["verdict"], result["official"]) == (3, "partial", "not-run")
    assert (result["coverage"]["scored"]["sampled"], codes(result, "error")) == (1, [])
    assert (result["environment"]["emulated"], result["benchmarks"]) == (True, [])


def test_a_launch_that_the_driver_would_refuse_fails_officially():
    status, result = check("grid_y")
    assert (status, result["official"], result["findings"][0]["case"]) == (1, "fail", LARGE)


def test_an_overrun_in_the_last_block_is_found_at_its_line():
    status, result = check("overrun")
    found = finding(result, "read-overrun")
    assert (status, found["case"], found["line"]) == (1, LARGE, 20)


def test_the_values_of_the_sampled_blocks_are_compared(monkeypatch, limit_work):
    limit_work(1e9)
    slow = "for (volatile int k = 0; k < 300; ++k) {}\n  if (i < size) out[i]"
    monkeypatch.setitem(globals(), "FILE", FILE.replace("if (i < size) out[i]", slow))
    status, result = check("wrong_tail", benchmarks=[{"batch": 1, "n": 3000, "seed": 1}])
    assert (status, result["official"]) == (1, "fail")
    assert "sampled blocks" in finding(result, "wrong-values")["message"]


def test_full_finds_output_that_is_never_written(limit_work):
    limit_work(1e7)
    benchmarks = [{"batch": 1, "n": 1024, "seed": 1}]
    assert check("capped", "--full", benchmarks=benchmarks)[1]["official"] == "fail"


def test_profile_names_a_scored_case_on_which_the_kernels_run():
    file = kernel(condition="data.shape[1] == 4")
    done = pk("profile", file, "--problem", many_shapes(), *ON_CPU)
    assert (done.returncode, "on batch: 64; n: 4; seed: 4" in done.stdout) == (0, True)


def test_a_search_per_case_takes_a_scored_case_on_which_the_kernels_run():
    file = kernel(condition="data.shape[1] == 32")
    done = pk("tune", file, "--per-case", "--problem", many_shapes(), *ON_CPU, "--json")
    (tuning,) = json.loads(done.stdout)["per_case"]
    assert tuning["results"][0]["selection"] == [{"batch": 4, "n": 32, "seed": 5}]
