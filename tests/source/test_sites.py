"""KernelBench's problems, and files written for KernelBench, Sakana and Tensara."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from popcorn_kit.base.cuda.source_text import host_functions
from popcorn_kit.source.problem import find_problem
from popcorn_kit.source.submission import read_submission
from tests.support.kit import HAS, ROOT, codes, finding, pk, pk_json, write
from tests.support.problems import SITES

LINEAR = SITES / "linear_relu.py"
# It relies on the problem's names, as KernelBench allows, and has a helper called custom_kernel.
MODEL_NEW = """
    STEPS = 1  # %CHOICE% STEPS steps 0,1,2

    def custom_kernel(x, weight, bias):  # no stream of its own
        for _ in range(STEPS):
            out = torch.addmm(bias, x, weight.T)
        return out

    class ModelNew(nn.Module):
        def __init__(self, features):
            super().__init__()
            self.linear = nn.Linear(features, features)

        def forward(self, x):
            return custom_kernel(x, self.linear.weight, self.linear.bias).clamp_min(0) * 2
"""
POOL = """
    import torch

    class ModelNew(torch.nn.Module):
        def __init__(self, *window, return_indices=False, ceil_mode=False):
            super().__init__()
            self.pool = torch.nn.MaxPool3d(*window, return_indices)

        def forward(self, x):
            return self.pool(x)
"""


def test_a_problem_has_kernelbenchs_trials_and_tolerance():
    torch.manual_seed(42)
    seeds = [torch.randint(0, 2**32 - 1, (1,)).item() for _ in range(5)]
    assert pk("problems", "add", LINEAR).returncode == 0
    (found,) = json.loads(pk("problems", "linear_relu", "--json").stdout)["problems"]
    assert [case["seed"] for case in found["tests"]] == seeds
    assert (found["rtol"], found["atol"], found["inputs"]) == (1e-4, 1e-4, ["float32[6, 32]"])


def test_a_model_new_gets_the_problems_weights_and_none_of_the_servers_rules():
    file = write("new.py", MODEL_NEW)
    status, result = pk_json("check", file, "--problem", LINEAR)
    assert (status, codes(result), result["score_us"] > 0) == (0, [], True)
    write(file, MODEL_NEW.replace("* 2", "* 2.001"))
    status, result = pk_json("check", file, "--problem", LINEAR)
    assert (status, result["official"]) == (1, "fail")
    assert finding(result, "wrong-values")["difference"]["patterns"][0]["name"] == "scaled"
    write(file, MODEL_NEW.replace("weight.T", "weight.U"))
    assert finding(pk_json("diff", file, "--problem", LINEAR)[1], "exception")["line"] == 5


def test_a_tuned_model_new_stays_one():
    file = write("new.py", MODEL_NEW)
    done = pk("tune", file, "--problem", LINEAR, "--rounds", 3, "-o", "best.py", "--json")
    assert {t["knobs"]["STEPS"]: t["status"] for t in json.loads(done.stdout)["trials"]}[
        0
    ] == "crash"
    assert Path("best.py").read_text().splitlines()[1:] == file.read_text().splitlines()[1:]


def test_the_starter_of_a_problem_with_a_bom_and_crlf_passes():
    problem = Path("My Layer.py")
    problem.write_bytes(b"\xef\xbb\xbf" + LINEAR.read_bytes().replace(b"\n", b"\r\n"))
    pk("problems", "add", problem)
    assert pk("new", "my_layer").returncode == 0
    assert "class ModelNew(" in Path("my_layer_torch.py").read_text()
    assert pk_json("check", "my_layer_torch.py", "--no-bench")[0] == 0


def test_a_model_new_for_maxpool3d_meets_every_setting():
    write("folder/pool.py", POOL)
    status, result = pk_json("check", "folder", "--problem", "maxpool3d", "--no-bench")
    assert (status, result["official"]) == (1, "pass" if HAS["gpu"] else "not-run")
    assert finding(result, "result-shape")["trigger"] in (
        "ceil_mode",
        "return_indices",
        "other settings on the benchmarks' shapes",
    )
    assert "ceil: 1" in finding(result, "result-shape")["case"]


def test_a_custom_kernel_beside_a_model_new_is_the_entry_point():
    file = write(
        "k.py",
        POOL + "\n    def custom_kernel(data):\n        return ModelNew(*data[1:5])(data[0])",
    )
    assert read_submission(file, "maxpool3d").adapter is None


@pytest.mark.parametrize(
    ("file", "problem", "words"),
    [
        (SITES / "slide.cu", "maxpool3d", "does not take those"),
        (SITES / "pool_forward.cu", "conv1d", "does not take those"),
        (ROOT / "submissions/conv1d/tuned.cu", "conv1d", "Name the Python file"),
    ],
)
def test_a_file_for_another_problem_is_refused(file, problem, words):
    done = pk("check", file, "--problem", problem)
    assert (done.returncode, words in done.stderr) == (2, True)


@pytest.mark.nvcc
def test_a_tensara_file_is_built_and_its_errors_have_their_lines():
    file, text = Path("My Slide.CU"), (SITES / "slide.cu").read_text()
    file.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    status, result = pk_json("check", file, "--problem", "conv1d", "--case", "n=4")
    assert (status, set(codes(result)) - {"case-skipped"}) == (0, set())
    assert HAS["gpu"] or result["resources"][0]["target"] == "sm_90a"
    assert pk("history", "restore", "1").returncode == 0
    assert Path("My Slide_run1.cu").read_bytes() == file.read_bytes()
    file.write_text(text.replace('extern "C" ', ""))
    assert (
        'extern "C"'
        in finding(pk_json("diff", file, "--problem", "conv1d")[1], "exception")["message"]
    )


def test_what_tensara_refuses_is_named():
    file = write(
        "k.cu", "// no thrust:: here\n#include <thrust/sort.h>\n" + (SITES / "slide.cu").read_text()
    )
    done = pk("pack", file, "--problem", "conv1d", "--format", "tensara", "--no-check")
    assert (done.returncode, "k.cu:2: Tensara refuses" in done.stdout) == (1, True)


def test_packing_for_tensara_adds_the_entry_point_and_inlines_headers():
    pk("new", "conv1d", "--lang", "cuda", "-o", "k.py")
    write("part.cuh", "constexpr int PART = 1;\n")
    write("k.cu", '#include "part.cuh"\n' + Path("k.cu").read_text())
    for _ in range(2):
        assert pk("pack", "k.py", "--format", "tensara", "--no-check").returncode == 0
    text = Path("k_tensara.cu").read_text()
    assert text.startswith("constexpr int PART") and "  launch(const_cast<float*>(A)" in text
    assert read_submission(Path("k_tensara.cu"), "conv1d").adapter.site == "tensara"
    Path("k_tensara.cu").write_text(f"// mine\n{text}")
    assert "already exists" in pk("pack", "k.py", "--format", "tensara", "--no-check").stderr


@pytest.mark.parametrize(
    ("problem", "lang", "edit", "words"),
    [
        ("grayscale", "cuda", ("", ""), "no Tensara problem"),
        ("conv1d", "torch", ("", ""), "has no .cu file"),
        ("conv1d", "cuda", ("cuda_runtime.h", "torch/extension.h"), "torch's headers"),
        ("conv1d", "cuda", ("launch(const", "launch(int extra, const"), "no host function"),
    ],
)
def test_what_cannot_be_packed_for_tensara_says_why(problem, lang, edit, words):
    pk("new", problem, "--lang", lang, "-o", "k.py")
    for file in Path().glob("*.cu"):
        file.write_text(file.read_text().replace(*edit))
    done = pk("pack", "k.py", "--format", "tensara")
    assert (done.returncode, words in done.stderr) == (2, True)


PIECES = [
    "__global__ void k(float* a) { if (a) { g(a); } }",
    "__device__ int d(int a) { return a; }",
]
PIECES += ["// void c(int a) {", "void declared(int a);", "#define M(a) {", "struct S { int a; };"]


@given(st.lists(st.sampled_from(PIECES)), st.lists(st.sampled_from(PIECES)))
def test_only_host_functions_are_found(before, after):
    function = (
        'extern "C" const char* run(const float* a,\n  long n) {\n  for (;;) { } if (n) { } }'
    )
    found = host_functions("\n".join([*before, function, *after]))
    assert found == [("run", ["const float* a", "long n"])]


@pytest.mark.gpu
def test_a_tensara_file_is_packed_diffed_and_tuned():
    shutil.copy(SITES / "slide.cu", "k.cu")
    done = pk("tune", "k.cu", "--problem", "conv1d", "--rounds", 3, "-o", "best.cu", "--json")
    threads = json.loads(done.stdout)["best"]["knobs"]["THREADS"]
    assert f"THREADS = {threads};" in Path("best.cu").read_text()
    write("k.cu", Path("k.cu").read_text().replace("i >= n", "i >= n - 1"))
    assert codes(pk_json("diff", "k.cu", "--problem", "conv1d")[1]) == ["unwritten-output"]
    packed = pk_json(
        "pack", ROOT / "submissions/conv1d/tuned.py", "--format", "tensara", "-o", "t.cu"
    )
    assert (packed[0], packed[1]["verdict"]) == (0, "pass")


@pytest.mark.gpu
def test_a_sakana_file_gets_maxpool3ds_settings_in_its_own_order():
    status, result = pk_json(
        "check", SITES / "pool_forward.cu", "--problem", "maxpool3d", "--no-bench"
    )
    assert (status, result["official"]) == (1, "pass")
    assert {"ceil: 1" in each["case"] for each in result["findings"]} == {True}


@pytest.mark.gpu
def test_a_sakana_file_gets_a_models_weights_and_settings():
    status, result = pk_json("check", SITES / "linear_forward.cu", "--problem", LINEAR)
    assert (status, codes(result)) == (0, [])


def test_a_custom_kernel_that_the_model_does_not_need_is_what_gets_checked():
    rest = "def custom_kernel(data):\n    return data[-1].zero_()\ndef try_it(): custom_kernel(0)"
    file = write("k.py", POOL).read_text() + rest
    assert read_submission(write("k.py", file), str(LINEAR)).adapter is None
    assert pk_json("diff", write("k.py", file), "--problem", "maxpool3d")[0] == 1


def test_future_imports_stay_first_and_the_adapter_stays_out_of_tracebacks():
    text = "    from __future__ import annotations\n" + MODEL_NEW.replace(
        "self, features)", "self)"
    )
    found = finding(pk_json("diff", write("k.py", text), "--problem", LINEAR)[1], "exception")
    assert "takes 1 positional argument" in found["message"]
    assert "as_custom_kernel" not in found.get("detail", "")


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ((".relu()", ".rule()"), "changed.py:17"),
        (("self.factor\n", "torch.rand_like(x)\n"), "random"),
    ],
)
def test_a_problems_own_fault_is_not_the_solutions(edit, words):
    problem = write("changed.py", LINEAR.read_text().replace(*edit))
    done = pk("check", write("k.py", MODEL_NEW), "--problem", problem)
    assert (done.returncode, words in done.stderr) == (2, True)


def test_runs_at_other_sizes_are_not_ranked_together():
    def scoring(text):
        return find_problem(str(write("p.py", text))).score_basis

    text = LINEAR.read_text()
    assert scoring(text) == scoring(f"{text}# a remark") != scoring(text.replace("= 6,", "= 7,"))


def test_a_tensara_solution_with_other_parameters_fails_at_its_line():
    file = write(
        "k.cu", '// one\nextern "C" void solution(float* a, float* b, float* c, size_t n) {}\n'
    )
    done = pk("pack", file, "--problem", "conv1d", "--format", "tensara", "--no-check")
    assert (done.returncode, "k.cu:2: Tensara refuses a solution with 4" in done.stdout) == (
        1,
        True,
    )


def test_tensaras_python_form_is_checked_through_solution():
    text = """
        import torch
        def solution(A, B, C, N: int, K: int):
            C.copy_(torch.nn.functional.conv1d(A[None], B[None, None], padding=K // 2)[0] * SCALE)
    """
    for scale, status in (("1", 0), ("2", 1)):
        file = write("k.py", text.replace("SCALE", scale))
        assert pk("diff", file, "--problem", "conv1d", "--case", "n=64,k=5").returncode == status
