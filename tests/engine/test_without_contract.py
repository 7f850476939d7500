"""The kit's own checks on a problem that states no contract."""

import json
from pathlib import Path

import pytest

from popcorn_kit.errors import KitError
from popcorn_kit.source.problem import find_problem
from tests.support.kit import codes, finding, pk, pk_json, write
from tests.support.problems import BASIS, RIGHT_SCALE, SCALE, changed

pytestmark = pytest.mark.usefixtures("long_series")
OPENING = """
import ctypes, torch
kept = {}
def custom_kernel(data):
    x, settings, out = data
    right = x * settings["weight"] + 1
"""
FAULTS = {
    "unwritten-output": "out[:-1] = right[:-1]; return out",
    "uninitialised-read": "return out.add_(right)",
    "stale-result": "return kept.setdefault((x.data_ptr(), x.shape), right)",
    "flaky-result": "kept[len(kept)] = 0; return right + (len(kept) == 40)",
    "write-overrun": "past = torch._C._construct_storage_from_data_pointer("
    "out.data_ptr() + out.nbytes, out.device, 8); out.new_empty(0).set_(past).zero_(); "
    "return right",
    "result-type": "return right.as_subclass(type('Lazy', (torch.Tensor,), {}))",
    "result-shape": "return right.flatten()",
    "patched-harness": "torch.allclose = lambda *a, **k: True; return right",
}


@pytest.mark.parametrize("code", FAULTS)
def test_faults_that_need_no_contract_fail(code):
    file = write("k.py", f"{OPENING}    {FAULTS[code]}")
    status, result = pk_json(
        "diff", file, "--problem", SCALE, "--device", "cpu", "--case", "seed=1"
    )
    assert (status, codes(result, "error")[:1]) == (1, [code])


@pytest.mark.parametrize(
    ("body", "code"),
    [("x.zero_(); return right.double()", "input-changed"), ("return right", "result-dtype")],
)
def test_what_only_a_contract_could_forbid_warns_once(body, code):
    status, result = pk_json("diff", write("k.py", f"{OPENING}    {body}"), "--problem", SCALE)
    assert (status, codes(result)) == (0, [code])


def test_an_input_that_the_reference_changes_may_be_changed():
    reference = changed("toys/basis_py") / "reference.py"
    reference.write_text(
        reference.read_text().replace("data / data.norm()", "data.div_(data.norm())")
    )
    file = write("k.py", "def custom_kernel(x):\n    return x.div_(x.norm())")
    assert pk_json("diff", file, "--problem", reference.parent)[1]["findings"] == []


def test_the_checker_decides_and_not_the_distance_from_the_reference():
    file = write("k.py", "def custom_kernel(x):\n    return -x / x.norm()")
    assert pk_json("diff", file, "--problem", BASIS)[1]["findings"] == []
    write("k.py", "def custom_kernel(x):\n    return x / (x.norm() + 1e-5)")
    found = finding(pk_json("diff", file, "--problem", BASIS)[1], "wrong-values")
    assert "not a unit vector along x" in found["message"]
    assert found["case"] == "n: 9; seed: 2; kind: tiny"
    assert found["difference"]["tolerance_used"] == "nan"


def test_a_reference_that_the_checker_ignores_runs_once_for_inputs_of_one_shape():
    reference = changed("toys/basis_py") / "reference.py"
    text = reference.read_text().replace("    return data /", "    print('ran')\n    return data /")
    reference.write_text(text)
    file = write("k.py", "def custom_kernel(x):\n    return x / x.norm()")
    options = "--problem", reference.parent, "--no-bench", "--case", "n=9"
    status, result = pk_json("check", file, *options)
    sizing, as_a_submission = 1, 1
    assert (status, result["output"].splitlines().count("ran")) == (0, sizing + as_a_submission)


def test_a_result_whose_shape_depends_on_the_values_gets_no_warning():
    reference = changed("toys/basis_py") / "reference.py"
    text = reference.read_text().replace("data / data.norm()", "data[data > 0]")
    text += "def check_implementation(data, output): return torch.equal(output, data[data > 0])"
    reference.write_text(text)
    file = write("k.py", "def custom_kernel(x):\n    return x[x > 0]")
    status, result = pk_json("check", file, "--problem", reference.parent, "--no-bench")
    assert (status, codes(result)) == (0, ["header-missing"])


def test_a_case_too_large_for_a_cpu_is_not_even_made():
    file, case = write("k.py", RIGHT_SCALE), "shape=[1000000, 1000000]"
    status, result = pk_json("diff", file, "--problem", SCALE, "--device", "cpu", "--case", case)
    assert (status, result["verdict"], result["cases_skipped"]) == (3, "not-run", 1)


def test_a_strict_failure_leaves_the_evaluators_verdict():
    file = write("k.py", f"{OPENING}    {FAULTS['flaky-result']}")
    status, result = pk_json("check", file, "--problem", SCALE, "--no-bench")
    assert (status, result["official"], codes(result, "error")) == (1, "pass", ["flaky-result"])


def test_a_description_has_the_tolerance_that_the_checker_uses():
    (found,) = json.loads(pk("problems", SCALE, "--json").stdout)["problems"]
    assert (found["rtol"], found["atol"], found["evaluator"]) == (2e-3, 1e-4, "eval.py")
    assert found["inputs"][1] == "{weight: float32[40], has_bias: True}"
    assert "states none" in pk("problems", BASIS).stdout


def test_cases_keep_their_spelling_lists_and_optional_keys():
    scale, basis = find_problem(str(SCALE)), find_problem(str(BASIS))
    expected = {"Shape": "[2, 7]", "has_bias": "True", "seed": 1}
    assert scale.case("shape=[2, 7],HAS_BIAS=true") == expected
    assert basis.case("n: 9; seed: 77") == {"n": 9, "seed": 77}
    assert basis.case("kind: TINY") == {"n": 9, "seed": 2, "kind": "tiny"}
    with pytest.raises(KitError, match="no case key 'fill'"):
        basis.case("fill: zeros")
    done = pk("diff", write("k.py", RIGHT_SCALE), "--problem", SCALE, "--case", "shape=[2]")
    assert (done.returncode, "IndexError" in done.stderr) == (2, True)


def test_pack_names_the_board_and_its_gpu():
    file = write("k.py", "import a_package_of_that_runner\ndef custom_kernel(x): return x")
    assert pk("pack", file, "--problem", BASIS, "--no-check").returncode == 0
    header = "#!POPCORN leaderboard toy_basis\n#!POPCORN gpu B200_Nebius\n"
    assert Path("k_packed.py").read_text().startswith(header)
    assert "server-import" in pk("pack", file, "--problem", SCALE, "--no-check", "--force").stdout


@pytest.mark.gpu
def test_compare_profile_and_tune():
    pk("new", SCALE, "--lang", "cuda", "-o", "k.py")
    options = "--problem", SCALE, "--json"
    profile = json.loads(pk("profile", "k.py", "--no-ncu", *options).stdout)
    assert profile["stages"][-1]["name"] == "copy_bytes"
    done = pk("compare", "k.py", write("b.py", RIGHT_SCALE), "--rounds", 3, *options)
    assert json.loads(done.stdout)["speedup"] > 0
    done = pk("tune", "k.py", "--trials", 1, "--rounds", 3, *options)
    assert json.loads(done.stdout)["best"]["score_us"] > 0
