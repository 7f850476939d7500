"""Whole checks on the emulated GPU. With --device cpu these hold on any machine."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from popcorn_kit.worker.compile import triton_hook
from popcorn_kit.worker.diff.compare import compare
from tests.support.kit import HAS, HEADER, ROOT, codes, finding, pk, pk_json, write
from tests.support.problems import with_small_cases

needs_triton = pytest.mark.skipif(not HAS["triton"], reason="needs triton")
ON_CPU = "--device", "cpu", "--no-bench"
TRITON = "import torch\nimport triton\nimport triton.language as tl\n"


def check(path, *flags, case="size=5120"):
    return pk_json("check", path, *ON_CPU, "--case", case, *flags)


def edited_starter(old="", new=""):
    """The histogram's CUDA starter with one edit, and the line of that edit."""
    pk("new", "histogram_v2", "--lang", "cuda", "-o", "k.py")
    before, found, after = Path("k.cu").read_text().partition(old or "\n")
    assert found
    write("k.cu", before + (new if old else found) + after)
    return before.count("\n") + 1


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("old", "new", "code", "lines_later"),
    [
        pytest.param(
            "= 0;\n  __syncthreads();", "= 0;", "race", (0, 4), marks=pytest.mark.finds("race")
        ),
        ("i < end;", "i <= end;", "read-overrun", (0,)),
        pytest.param(
            "__syncthreads();",
            "if (threadIdx.x < 64) __syncthreads();",
            "divergent-barrier",
            (0, 5),
            marks=pytest.mark.finds("divergent-barrier"),
        ),
    ],
)
def test_a_fault_that_a_gpu_hides_leaves_the_official_verdict_open(old, new, code, lines_later):
    line = edited_starter(old, new)
    status, result = check("k.py")
    found = finding(result, code)
    assert (status, result["official"], found["file"]) == (1, "not-run", "k.cu")
    assert found["line"] - line in lines_later
    assert "count_bytes, thread" in found["message"]
    assert pk("diff", "k.py", "--device", "cpu", "--case", found["case"]).returncode == 1


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("new", "code"),
    [
        pytest.param(
            "counts[*(const int*)(x + i) & 255]",
            "misaligned-access",
            marks=pytest.mark.finds("misaligned-access"),
        ),
        pytest.param(
            "counts[0 * [&] { while (!*(volatile unsigned*)counts) {} return 0; }()]",
            "deadlock",
            marks=pytest.mark.finds("deadlock"),
        ),
    ],
)
def test_a_fault_that_would_stop_a_gpu_fails_officially(new, code):
    line = edited_starter("counts[x[i]]", new)
    status, result = check("k.py")
    assert (status, result["official"], finding(result, code)["line"]) == (1, "fail", line)


@pytest.mark.nvcc
def test_unwritten_shared_memory_is_blamed_where_it_is_read():
    line = edited_starter("bin < BINS; bin += THREADS) counts", "bin < 200; bin += THREADS) counts")
    status, result = check("k.py")
    assert (status, finding(result, "uninitialised-read")["line"]) == (1, line + 5)


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("old", "new", "code", "words"),
    [
        (", THREADS>>>", ", 2048>>>", "cuda-error", "invalid configuration argument"),
        ("  cudaMemsetAsync(", "  *out = 0;\n  cudaMemsetAsync(", "crash", "device pointer"),
        ("BINS * sizeof(*out)", "4096", "write-overrun", "cudaMemset writes 4,096 bytes"),
        (
            "// Returns null",
            'extern "C" int cublasIsamax_v2(void*);\n'
            "int made = cublasIsamax_v2(0) ? exit(1), 0 : 0;\n//",
            "needs-gpu",
            "lacks cuBLAS",
        ),
    ],
)
def test_host_code_meets_what_it_would_on_a_gpu(old, new, code, words):
    edited_starter(old, new)
    status, result = check("k.py")
    assert words in finding(result, code)["message"]
    assert status == (3 if code == "needs-gpu" else 1)


@pytest.mark.nvcc
def test_a_file_that_the_emulator_cannot_run_still_packs(warm_exact):
    edited_starter("  __syncthreads();", '  asm volatile("pmevent 1;");')
    status, result = pk_json("pack", "k.py", "--device", "cpu")
    assert (status, "`pmevent`" in finding(result, "needs-gpu")["message"]) == (3, True)
    assert Path("k_packed.py").exists()


@pytest.mark.nvcc
@pytest.mark.long
def test_cub():
    file, case = ROOT / "tests/data/emulator/uses_cub.py", "size=40000,contention=10,seed=1"
    status, result = pk_json("diff", file, "--device", "cpu", "--case", case)
    assert (status, codes(result)) == (0, [])
    # A library's kernels have no lines of the file, so they count for their launch.
    assert "library.launch(" in pk("profile", file, "--device", "cpu", "--case", case).stdout


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("assert x.is_cuda and x.device == out.to('cuda').device; return count(x)", None),
        ("with torch.cuda.device(x.device): return count(x.cpu()).cuda()", None),
        ("return count(x) * torch.ones(256, dtype=torch.int64)", "exception"),
        ("return count(x.cpu())", "result-device"),
        ("return torch.from_numpy(x.numpy())", "exception"),
        ("return (count(x)[None] @ torch.eye(256, device='cuda').long())[0]", "exception"),
        ("with torch.cuda.graph(graph): add(x, out)\n    graph.replay(); return out", None),
        ("with torch.cuda.graph(graph): add(x, out)\n    return out", "unwritten-output"),
        ("with torch.cuda.graph(graph): x.sum().item()", "cuda-error"),
    ],
)
def test_torch_follows_cudas_rules(body, code):
    source = f"""import torch
count = lambda x: torch.bincount(x, minlength=256)
add = lambda x, out: out.zero_().scatter_add_(0, x.long(), torch.ones_like(x, dtype=torch.int64))
def custom_kernel(data):
    (x, out), graph = data, torch.cuda.CUDAGraph()
    {body}
"""
    status, result = check(write("k.py", source, HEADER))
    assert (status, codes(result)) == ((1, [code]) if code else (0, []))
    assert not result["environment"]["emulated"]


@needs_triton
@pytest.mark.parametrize(
    ("statement", "code", "line"),
    [
        (
            "tl.atomic_add(out + tl.load(x + at, at < n).to(tl.bfloat16).to(tl.int32), 1, at < n)",
            None,
            0,
        ),
        ("tl.atomic_add(out + tl.load(x + at).to(tl.int32), 1, at < n)", "read-overrun", 9),
        ("for _ in range(n):\n        break", "compile-error", 10),
    ],
)
def test_triton_goes_through_its_compiler(statement, code, line):
    source = f"""{TRITON}@triton.jit
def count(x, out, n):
    at = tl.program_id(0) * 4096 + tl.arange(0, 4096)
    {statement}
def custom_kernel(data):
    x, out = data
    if not x.is_cuda:
        return torch.bincount(x, minlength=256)
    count[(triton.cdiv(len(x), 4096),)](x, out.zero_(), len(x))
    return out
"""
    status, result = check(write("k.py", source, HEADER))
    assert status == bool(code)
    assert finding(result, code)["line"] == line if code else result["environment"]["emulated"]


@pytest.mark.skipif(bool(find_spec("tinygrad")), reason="needs a machine without tinygrad")
def test_a_language_that_this_machine_lacks_is_named_even_behind_a_fallback():
    source = """
        import torch
        def custom_kernel(data):
            try:
                import tinygrad
            except ImportError:
                return torch.bincount(data[0], minlength=256)
    """
    status, result = check(write("k.py", source, HEADER))
    assert (status, "tinygrad" in finding(result, "missing-dependency")["message"]) == (3, True)


@pytest.mark.parametrize(("error", "is_rounding"), [(2e-6, True), (2e-3, None)])
def test_an_error_of_rounding_is_told_from_a_fault(error, is_rounding):
    expected = torch.linspace(0, 1, 9)
    assert compare([expected + error], [expected], (0, 1e-8)).is_rounding is is_rounding


@pytest.mark.parametrize(("tail", "verdict"), [("", "not-run"), ("* (len(a) > 16)", "fail")])
def test_a_difference_of_rounding_hides_no_real_fault(tail, verdict):
    source = f"""
        import torch
        def custom_kernel(data):
            a, b, out = data
            out = a @ b {tail}
            out.view(torch.int16)[0, 0] += 1
            return out
    """
    _, result = pk_json(
        "check", write("k.py", source), "--problem", with_small_cases("matmul_v2"), *ON_CPU
    )
    assert (result["verdict"], result["official"]) == (verdict, "not-run")
    assert "only by rounding" in finding(result, "needs-gpu")["message"]


@pytest.mark.parametrize(
    ("flag", "expected"),
    [("", (3, ["needs-gpu"])), ("torch.backends.cudnn.allow_tf32 = False", (0, []))],
)
def test_a_convolution_that_tf32_would_fail_gets_no_pass(flag, expected):
    source = f"""
        import torch
        {flag}
        def custom_kernel(data):
            return torch.nn.functional.conv2d(*data[:2])
    """
    header = HEADER.replace("histogram", "conv2d")
    status, result = check(write("k.py", source, header), case="seed=4242")
    assert (status, codes(result)) == expected


@needs_triton
def test_made_up_times_stay_out_of_the_cache_that_a_gpu_shares(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    source = """
@triton.autotune([triton.Config({}, num_warps=n) for n in (1, 2)], [], cache_results=True)
@triton.jit
def clear(out):
    tl.store(out + tl.arange(0, 256), 0)
def custom_kernel(data):
    clear[(1,)](data[1])
    return data[1] + data[0].bincount(minlength=256)
"""
    status, result = check(write("k.py", TRITON + source, HEADER))
    assert (status, codes(result)) == (0, ["not-emulated"])
    assert {"clear.ptx", "clear.autotune.json"} & {
        path.name for path in tmp_path.glob("triton/*/*")
    } == {"clear.ptx"}


def test_tritons_hash_of_itself_is_kept_until_one_of_its_files_changes(empty_cache):
    library, digests = write("triton/_C/libtriton.so", "old").absolute(), iter("abc")
    triton = SimpleNamespace(__path__=[library.parents[1]])
    remembered = partial(triton_hook._remembered, digests.__next__, triton)
    assert (remembered(), remembered()) == ("a", "a")
    write("triton/language/new.py", "")
    assert remembered() == "b"
    write(library, "another build")
    assert remembered() == "c"


@needs_triton
def test_nothing_runs_on_a_graphs_buffers_before_they_are_filled():
    source = """
@triton.jit
def gather(x, at, out):
    tl.store(out + tl.arange(0, 256), tl.load(x + tl.load(at + tl.arange(0, 256))))
counts, out, at = (torch.full((256,), 1 << 40, device="cuda") for _ in range(3))
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    gather[(1,)](counts[at], at, out)
def custom_kernel(data):
    counts.copy_(data[0].bincount(minlength=256))
    at.copy_(torch.arange(256))
    graph.replay()
    return out.clone()
"""
    status, result = check(write("k.py", TRITON + source, HEADER))
    assert (status, codes(result)) == (0, [])
