"""A problem in upstream's format in a warm worker: the board's clock and the strict checks."""

import json

import pytest

from popcorn_kit.engine import recent_measurements
from tests.support.kit import HAS, codes, finding, pk, pk_json, write
from tests.support.problems import RIGHT_WEIGHTS, WEIGHTS, changed

HEADER = "#!POPCORN leaderboard weights_py\n#!POPCORN gpu H100\n"


def check(text, *options, problem=WEIGHTS, command="check"):
    return pk_json(command, write("k.py", text, HEADER), "--problem", problem, *options)


def returning(expression, top=""):
    return (
        f"import torch\n{top}\ndef custom_kernel(data):\n    x, w = data\n    return {expression}"
    )


def test_the_figures_are_the_evaluators_though_its_program_never_runs():
    status, result = check(RIGHT_WEIGHTS)
    assert (status, result["findings"], result["output"]) == (0, [], "")
    assert result["score_us"] == pytest.approx((32 * 64) ** 0.5)
    first = result["benchmarks"][0]
    assert (first["samples_us"], first["clock_note"]) == ([288, 32, 32, 32, 32], None)
    assert (first["reported"]["mean_us"], first["rivals_us"]) == (32, {"eager": 500})


def test_a_score_comes_from_the_longer_graph():
    evaluator = changed("toys/weights_py") / "eval.py"
    text = evaluator.read_text().replace("max_time_ns):", "max_time_ns, rep_ms):")
    evaluator.write_text(text.replace('cost(test.args["n"])', "rep_ms"))
    status, result = check(RIGHT_WEIGHTS, "--case", "n=32", problem=evaluator.parent)
    assert (status, result["benchmarks"][0]["reported"]["mean_us"]) == (0, 20)
    assert result["benchmarks"][0]["samples_us"] == [20] * 4  # without the slow first replay


def test_exact_takes_the_score_from_the_whole_evaluator(warm_exact):
    status, result = check(RIGHT_WEIGHTS, "--exact", "--case", "n=64")
    assert (status, result["output"].count("the whole evaluator")) == (0, 4)
    assert [each["mean_us"] for each in result["benchmarks"]] == [65]
    assert result["score_us"] is None


def test_compare_goes_by_the_boards_statistic():
    slow = write("a.py", f"microseconds = lambda n: 3 * n\n{RIGHT_WEIGHTS}", HEADER)
    options = "--problem", WEIGHTS, "--rounds", 3, "--case", "n=32", "--json"
    found = json.loads(pk("compare", slow, write("b.py", RIGHT_WEIGHTS, HEADER), *options).stdout)
    (case,) = found["cases"]
    assert (found["speedup"], set(case["a_us"][0])) == (pytest.approx(3), {96})


@pytest.mark.finds("evaluator-failed")
def test_the_evaluators_own_objection_fails_a_right_result():
    status, result = check(f"CANNOT_BE_CAPTURED = True\n{RIGHT_WEIGHTS}")
    assert (status, result["official"], codes(result)) == (1, "fail", ["evaluator-failed"])
    assert result["findings"][0]["detail"] == "the capture failed"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x * w + 1", ["evaluator-failed", "wrong-values"]),
        ("None", ["evaluator-failed", "result-type"]),
        ("1 // 0", ["exception"]),
    ],
)
def test_a_failure_is_explained(expression, expected):
    status, result = check(returning(expression))
    assert (status, result["official"], codes(result)) == (1, "fail", expected)


def test_an_evaluator_that_fails_on_its_own_reference_gives_way_to_the_kits_timer():
    evaluator = changed("toys/weights_py") / "eval.py"
    evaluator.write_text(evaluator.read_text().replace("    durations = []", "    1 / 0"))
    done = pk("check", write("k.py", RIGHT_WEIGHTS, HEADER), "--problem", evaluator.parent)
    assert (done.returncode, "not by the board's clock" in done.stdout) == (0, True)
    (run,) = json.loads(pk("history", "--json").stdout)["runs"]
    assert run["scoring"].endswith("by the kit's timer")


@pytest.mark.parametrize("n", [16, 32], ids=["a test", "an unscored benchmark"])
def test_weights_kept_for_one_shape_fail_though_the_server_would_pass_them(n):
    text = returning(f"x * (kept.setdefault(0, w.clone()) if len(x) == {n} else w)", "kept = {}")
    status, result = check(text, problem=changed("toys/weights_py", ranking_by="last"))
    assert (status, result["official"], codes(result)) == (1, "pass", ["stale-result"])
    assert f"n: {n};" in result["findings"][0]["case"]


@pytest.mark.parametrize(
    ("otherwise", "code"), [("x", "wrong-values"), ("__import__('os').abort()", "crash")]
)
def test_a_miss_on_a_nearby_size_is_one_warning_that_names_it(otherwise, code):
    status, result = check(returning(f"x * w if len(x) % 8 == 0 else {otherwise}"))
    assert (status, codes(result, "warning"), bool(result["score_us"])) == (0, [code], True)
    assert finding(result, code)["case"] == "n: 9; seed: 1"


def test_a_size_that_the_generator_refuses_is_not_tried():
    reference = changed("toys/weights_py") / "reference.py"
    text = reference.read_text().replace(
        "    generator =", "    assert n % 8 == 0\n    generator ="
    )
    reference.write_text(text)
    kernel = returning("x * w if len(x) % 8 == 0 else x")
    assert check(kernel, problem=reference.parent)[1]["findings"] == []


@pytest.mark.parametrize("command", ["check", "bench"])
def test_nothing_runs_for_a_case_that_was_not_asked_for(command):
    reference = changed("toys/weights_py") / "reference.py"
    reference.write_text(
        reference.read_text().replace("    generator =", "    print(n)\n    generator =")
    )
    options = ["--case", "N=32"] + ["--no-compile"] * (command == "bench")
    status, result = check(RIGHT_WEIGHTS, *options, problem=reference.parent, command=command)
    assert (status, set(result["output"].split()), result["score_us"]) == (0, {"32"}, None)
    assert result["selection"] == [each["spec"] for each in result["benchmarks"]]


@pytest.fixture
def reference_calls(empty_cache, monkeypatch):
    """A function that checks one case, and returns how often the reference ran for the kit."""
    monkeypatch.setattr(recent_measurements, "SLOW_SECONDS", 0)
    reference = changed("toys/weights_py") / "reference.py"
    text = reference.read_text().replace("ref_kernel(data), rtol", "data[0] * data[1], rtol")
    reference.write_text(text.replace("    return data[0]", "    print('ran')\n    return data[0]"))

    def count(*options, command="check"):
        options = "--case", "n=32", *options
        status, result = check(RIGHT_WEIGHTS, *options, problem=reference.parent, command=command)
        assert (status, result["benchmarks"][0]["rivals_us"]["eager"]) == (0, 500)
        return result["output"].splitlines().count("ran")

    count.reference = reference
    return count


def test_later_checks_neither_size_a_case_nor_time_the_reference_again(reference_calls):
    first, second, third = (reference_calls() for _ in range(3))
    # Without a GPU another worker sizes the case, and what that prints is dropped.
    trial, sizing, timing = 1, int(HAS["gpu"]), 5
    assert (first - second, second - third) == (trial + sizing, timing)
    assert reference_calls("--no-compile", command="bench") == second


@pytest.mark.parametrize("change", ["problem", "age", "quick"])
def test_a_changed_problem_an_old_figure_or_a_quick_one_is_measured_again(
    change, reference_calls, monkeypatch
):
    if change == "quick":
        monkeypatch.setattr(recent_measurements, "SLOW_SECONDS", 600)
    first = reference_calls()
    if change == "problem":
        with reference_calls.reference.open("a") as file:
            file.write("UNUSED = 1\n")
    elif change == "age":
        monkeypatch.setattr(recent_measurements, "KEPT_SECONDS", 0)
    assert reference_calls() == first


def test_the_references_time_is_not_the_submissions():
    reference = changed("toys/weights_py", tests=[{"n": 8, "seed": 1}]) / "reference.py"
    slow = "    if inspect.stack()[2].function == 'call' and not SLEPT:\n"
    slow += "        SLEPT.append(time.sleep(1.5))\n    return data"
    text = reference.read_text().replace("    return data", slow)
    reference.write_text(f"import inspect, time\nSLEPT = []\n{text}")
    status, result = check(RIGHT_WEIGHTS, "--timeout", 1, "--no-bench", problem=reference.parent)
    assert (status, result["findings"]) == (0, [])


@pytest.mark.parametrize("fault", ["x * w + 1", "__import__('ctypes').string_at(0)"])
def test_a_fault_among_the_timed_calls_names_that_calls_seed(fault):
    top = "bad = torch.rand(32, device='cuda', generator=torch.Generator('cuda').manual_seed(29))"
    kernel = returning(f"{fault} if torch.equal(x, bad) else x * w", top)
    status, result = check(kernel, "--case", "n=32")
    assert (status, result["findings"][0]["case"]) == (1, "n: 32; seed: 29")


def test_flags_set_by_a_kernels_first_call_do_not_reach_the_checker_between_samples():
    reference = changed("toys/weights_py") / "reference.py"
    is_plain = (
        "torch.get_default_dtype() is torch.float32 and torch.backends.cuda.flash_sdp_enabled() "
        "and not torch.are_deterministic_algorithms_enabled() and torch.allclose"
    )
    reference.write_text(reference.read_text().replace("torch.allclose", is_plain))
    top = "torch.backends.cuda.enable_flash_sdp(False); torch.use_deterministic_algorithms(True)"
    kernel = returning("torch.set_default_dtype(torch.float64) or x * w", top)
    status, result = check(kernel, "--case", "n=32", problem=reference.parent)
    assert (status, result["findings"], result["benchmarks"][0]["clock_note"]) == (0, [], None)


def test_a_checker_that_runs_out_of_memory_skips_the_case_once_and_blames_no_kernel():
    reference = changed("toys/weights_py") / "reference.py"
    crowded = "    if len(output) == 16: raise RuntimeError('CUBLAS_STATUS_ALLOC_FAILED')\n"
    text = reference.read_text().replace("    return torch.all", f"{crowded}    return torch.all")
    reference.write_text(text)
    status, result = check(RIGHT_WEIGHTS, "--no-bench", problem=reference.parent)
    assert (status, result["verdict"], codes(result)) == (3, "partial", [])
    assert result["coverage"]["tests"]["why"] == {"too-little-memory": 1}


def test_a_result_that_makes_the_checker_run_out_of_memory_fails():
    reference = changed("toys/weights_py") / "reference.py"
    greedy = "    if output[0] > 9: raise torch.OutOfMemoryError('CUDA out of memory')\n"
    text = reference.read_text().replace("    return torch.all", f"{greedy}    return torch.all")
    reference.write_text(text)
    status, result = check(returning("x * w + 10 * (len(x) == 16)"), problem=reference.parent)
    assert (status, result["official"], codes(result)) == (1, "fail", ["wrong-values"])


def test_cases_too_big_for_a_cpu_are_counted():
    problem = changed("toys/weights_py", benchmarks=[{"n": 10**9, "seed": 1}])
    done = pk("diff", write("k.py", RIGHT_WEIGHTS, HEADER), "--problem", problem, "--device", "cpu")
    assert "No difference on 2 cases" in done.stdout and "scored: 1 sampled" in done.stdout
    status, result = check(RIGHT_WEIGHTS, "--device", "cpu", problem=problem)
    assert (status, result["cases_skipped"], result["score_us"]) == (3, 1, None)


def test_a_kernel_cannot_change_the_references_copy_of_weights_in_a_dataclass():
    files = [{"name": "reference.py", "source": "reference.py"}]
    problem = changed("toys/weights_py", files=files)
    text = """
        import dataclasses, torch
        Config = dataclasses.make_dataclass("Config", ["weight"], frozen=True)
        def generate_input(n, seed):
            return torch.rand(n), Config(torch.nn.Parameter(torch.rand(n)) / 2)
        def ref_kernel(data):
            return data[0] * data[1].weight
        def check_implementation(data, output):
            return torch.equal(output, ref_kernel(data))
    """
    write(problem / "reference.py", text)
    assert check(returning("x * w.weight"), "--no-bench", problem=problem)[1]["findings"] == []
    status, result = check(returning("w.weight.detach().zero_()"), "--no-bench", problem=problem)
    assert (status, codes(result)) == (1, ["wrong-values"])


def test_a_folder_may_have_a_reference_alone():
    files = [{"name": "reference.py", "source": "reference.py"}]
    status, result = check(RIGHT_WEIGHTS, problem=changed("toys/weights_py", files=files))
    assert (status, result["benchmarks"][0]["reported"]) == (0, None)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            "    return data[0] * data[1]",
            "    assert len(data[0]) != 16\n    return data[0] * data[1]",
        ),
        ("    return torch.allclose", "    return len(output) != 16 and torch.allclose"),
    ],
    ids=["the reference raises", "the checker refuses the reference"],
)
@pytest.mark.finds("problem-error")
def test_a_problem_that_breaks_on_a_later_case_is_not_the_kernels_fault(old, new):
    files = [{"name": "reference.py", "source": "reference.py"}]
    reference = changed("toys/weights_py", files=files) / "reference.py"
    reference.write_text(reference.read_text().replace(old, new))
    status, result = check(RIGHT_WEIGHTS, problem=reference.parent)
    assert (status, result["official"], codes(result)) == (3, "not-run", ["problem-error"])


@pytest.mark.finds("check-skipped")
def test_an_evaluator_that_calls_with_other_arguments_is_the_only_judge():
    evaluator = changed("toys/weights_py") / "eval.py"
    evaluator.write_text(evaluator.read_text().replace("kernel(generate", "kernel(*generate"))
    kernel = "def custom_kernel(x, w): return x * w"
    status, result = check(kernel, "--no-bench", problem=evaluator.parent)
    assert (status, result["verdict"], codes(result)) == (3, "partial", ["check-skipped"])
    assert "the whole evaluator" in result["output"]


def test_a_phase_that_is_too_slow_for_the_reference_too_is_not_run(warm_exact):
    evaluator = changed("toys/weights_py", test_timeout=0.5) / "eval.py"
    evaluator.write_text(
        evaluator.read_text().replace('print("the whole evaluator")', "time.sleep(9)")
    )
    status, result = check(RIGHT_WEIGHTS, "--exact", "--no-bench", problem=evaluator.parent)
    assert (status, set(codes(result)) - {"slow-build"}) == (3, {"problem-error"})


def test_a_file_that_only_the_evaluator_calls_rightly_is_not_blamed(warm_exact):
    evaluator = changed("toys/weights_py") / "eval.py"
    write(
        evaluator,
        evaluator.read_text().replace("kernel(generate_input(**test.args))", "kernel({})"),
    )
    reference = evaluator.with_name("reference.py")
    write(reference, reference.read_text().replace('"cuda', '"cpu').replace(".cuda()", ""))
    kernel = "def custom_kernel(data): return data.keys()"
    status, result = check(kernel, "--exact", "--no-bench", problem=evaluator.parent)
    assert (status, codes(result)) == (3, ["check-skipped"])
