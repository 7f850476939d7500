"""What only a GPU can show."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

from popcorn_kit.base.cuda.gpus import SM
from tests.support.kit import HEADER, HISTOGRAM, PK, ROOT, codes, finding, pk, pk_json, start, write
from tests.support.problems import small_problem, with_two_tests

pytestmark = pytest.mark.gpu
PROBLEMS = sorted(each.parent.name for each in ROOT.glob("submissions/*/tuned.py"))


@pytest.mark.parametrize("problem", PROBLEMS)
def test_tuned_kernel_passes_with_the_sanitizer(problem):
    status, result = pk_json("check", ROOT / "submissions" / problem / "tuned.py", "--sanitize")
    assert (status, result["findings"]) == (0, [])
    means = [benchmark["mean_us"] for benchmark in result["benchmarks"]]
    assert result["score_us"] == pytest.approx(statistics.geometric_mean(means))
    if problem not in ("prefixsum_v2", "sort_v2"):
        assert [launch["count"] for launch in result["launches"]] == [1]


def test_the_histogram_ends_even_if_most_of_its_blocks_must_wait_for_an_sm():
    tuned = ROOT / "submissions/histogram_v2/tuned.py"
    cuda = tuned.with_suffix(".cu").read_text()
    assert "<<<blocks," in cuda
    write("k.cu", cuda.replace("<<<blocks,", "<<<50 * blocks + size % 7,"))
    status, result = pk_json("check", write("k.py", tuned.read_text()), "--no-bench")
    assert (status, result["findings"]) == (0, [])


# At this length PyTorch's fp32 sum has errors of its own.
EXACT_CONVOLUTION = """
def ref_kernel(data):
    signal, taps, _ = data
    n, k = len(signal), len(taps)
    a, b = (torch.fft.rfft(each.double(), 2 * n) for each in (signal, taps.flip(0)))
    return torch.fft.irfft(a * b)[k // 2 : k // 2 + n].float()

check_implementation = make_match_reference(ref_kernel, rtol=RTOL, atol=ATOL)
"""


def test_the_convolution_is_accurate_with_a_long_filter_on_a_periodic_signal():
    folder = with_two_tests("conv1d")
    with (folder / "reference.py").open("a") as reference:
        reference.write(EXACT_CONVOLUTION)
    tuned, case = ROOT / "submissions/conv1d/tuned.py", "n=262144,k=131073,fill=square"
    status, result = pk_json("diff", tuned, "--problem", folder, "--case", case)
    assert (status, result["findings"]) == (0, [])


@pytest.mark.parametrize("problem", PROBLEMS)
def test_packed_cuda_starter_passes(problem, workspace):
    pk("new", problem, "--lang", "cuda", "-o", "k.py")
    status, result = pk_json("pack", "k.py", "-o", "upload/submission.py")
    assert (status, result["verdict"], result["findings"]) == (0, "pass", [])
    assert "__global__" in (workspace / "upload/submission.py").read_text()


def test_bench_has_every_case_with_its_baselines_and_floors():
    status, result = pk_json("bench", ROOT / "submissions/histogram_v2/tuned.py")
    assert (status, result["findings"]) == (0, [])
    assert [each["scored"] for each in result["benchmarks"]] == [False] * 5 + [True]
    for each in result["benchmarks"]:
        assert set(each["rivals_us"]) == {"eager", "compile", "empty", "read"}


def test_code_for_the_headers_other_gpu_is_not_run_rather_than_wrong():
    source = (ROOT / "tests/data/kernels/wrong/cuda_other_gpu.py").read_text()
    here = json.loads(pk("doctor", "--json").stdout)["items"][2]["found"]
    other = "A100" if "sm_100" in here else "B200"
    flag = f"-gencode=arch=compute_{SM[other]},code=sm_{SM[other]}"
    write("k.py", source.replace("gpu H100", f"gpu {other}").replace("-arch=sm_100", flag))
    status, result = pk_json("check", "k.py")
    assert (status, codes(result)) == (3, ["wrong-gpu"])
    assert f"sm_{SM[other]}" in finding(result, "wrong-gpu")["message"]


def test_ptx_that_the_driver_cannot_compile_for_this_gpu_is_not_run():
    source = """
        import ctypes

        PTX = b".version 8.7 .target sm_100a .address_size 64 .entry k() { ret; }"

        def custom_kernel(data):
            module = ctypes.byref(ctypes.c_void_p())
            error = ctypes.CDLL("libcuda.so.1").cuModuleLoadData(module, PTX)
            raise RuntimeError(f"cuModuleLoadData failed with {error}")
    """
    status, result = pk_json("check", write("k.py", source, HEADER.replace("H100", "B200")))
    assert (status, codes(result)) == (3, ["wrong-gpu"])


def test_a_side_stream_that_is_forked_and_joined_is_timed_truly():
    source = """
        import torch

        side = torch.cuda.Stream()

        def custom_kernel(data):
            x, out = data
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                out.zero_().index_add_(0, x.long(), out.new_ones(len(x)))
            torch.cuda.current_stream().wait_stream(side)
            return out
    """
    _, result = pk_json("check", write("k.py", source, HEADER))
    assert set(codes(result)) == {"banned-word"}


@pytest.mark.parametrize("forgets_from_call", [0, 1, 2])
def test_scratch_memory_is_poisoned_in_every_call_on_a_large_case(forgets_from_call):
    """A tenth of the card stays cached, and the call's scratch is at the start of that block."""
    source = f"""
        import torch

        memory = torch.cuda.get_device_properties(0).total_memory
        torch.empty(memory // 10, dtype=torch.uint8, device="cuda")
        calls = []

        def custom_kernel(data):
            scratch = torch.empty(1 << 27, device="cuda")
            if not data[0].untyped_storage().resizable():  # between guard bands
                calls.append(0)
            if len(calls) <= {forgets_from_call}:
                scratch.zero_()
            result = data[0].bincount(minlength=256) + (scratch[-1] != 0)
            scratch.zero_()
            return result
    """
    folder = with_two_tests(
        "histogram_v2", benchmarks=[{"size": 1 << 27, "contention": 10, "seed": 1}]
    )
    options = "--problem", folder, "--case", "scored", "--no-bench"
    _, result = pk_json("check", write("k.py", source, HEADER), *options)
    assert (result["verdict"], result["official"]) == ("fail", "not-run")
    assert set(codes(result)) <= {"uninitialised-read", "flaky-result"}


def test_the_next_file_is_checked_after_an_illegal_address():
    files = [
        ROOT / "tests/data/kernels/wrong/cuda_illegal_address.py",
        ROOT / "submissions/histogram_v2/tuned.py",
    ]
    done = subprocess.run([*PK, "check", "--json", *files], capture_output=True, timeout=900)
    assert [each["verdict"] for each in json.loads(done.stdout)["results"]] == ["fail", "pass"]


def test_a_gpu_that_does_not_exist_is_a_usage_error():
    done = pk("check", ROOT / "submissions/histogram_v2/tuned.py", "--device", "cuda:99")
    assert done.returncode == 2
    assert "cuda:99" in done.stderr


def test_a_profile_has_the_timeline_the_counters_and_the_files():
    pk("new", "histogram_v2", "--lang", "cuda", "-o", "k.py")
    done = pk("profile", "k.py", "--json", "-o", "my profiles")
    found = json.loads(done.stdout)
    assert (done.returncode, [each["name"] for each in found["stages"]]) == (
        0,
        ["Memset", "count_bytes"],
    )
    assert json.loads(Path(found["files"]["trace"]).read_text())["traceEvents"]
    assert "the floor" in found["conclusion"]
    if "no-counters" in codes(found["results"][0]):
        pytest.skip("needs Nsight Compute, and permission for counters")
    (kernel,) = found["counters"]
    assert (kernel["name"], kernel["blocks"], kernel["threads"]) == ("count_bytes", 640, 256)
    assert kernel["dram_bytes"] >= 10_485_760
    assert kernel["bank_conflicts"] > 0
    assert Path(found["files"]["report"]).stat().st_size


def test_compare_notices_another_user_of_the_gpu():
    hold = "import torch; x = torch.ones(1, device='cuda'); print(flush=True); input()"
    tuned = ROOT / "submissions/histogram_v2/tuned.py"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", hold], **pipes) as other:
        other.stdout.readline()
        done = pk("compare", tuned, tuned, "--rounds", 3, "--json")
    assert (done.returncode, "gpu-shared" in codes(json.loads(done.stdout))) == (0, True)


def test_one_warm_python_serves_workers_with_and_without_a_gpu():
    options = write("k.py", HISTOGRAM, HEADER), "--problem", small_problem(), "--json"
    for device in ("cpu", "cuda", "cpu"):
        (result,) = json.loads(pk("diff", *options, "--device", device).stdout)["results"]
        assert (result["verdict"], result["environment"]["device"]) == ("pass", device)


def test_runs_whose_memory_does_not_fit_together_all_pass():
    source = """
        import functools, torch

        @functools.cache
        def workspace():
            size = torch.cuda.get_device_properties(0).total_memory * 6 // 10
            return torch.empty(size, dtype=torch.uint8, device="cuda")

        def custom_kernel(data):
            workspace()
            return data[0].bincount(minlength=256)
    """
    file = write("k.py", source, HEADER)
    runs = [start("check", file, "--case", "size=5120", "--no-bench") for _ in range(3)]
    printed = [each.communicate() for each in runs]
    assert [each.returncode for each in runs] == [0, 0, 0], printed
