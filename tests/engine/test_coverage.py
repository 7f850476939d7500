"""A pass means that everything ran. With --device cpu these hold on any machine."""

import json
from pathlib import Path

import pytest

from popcorn_kit.model import protocol as p
from tests.support.fake_host import FakeWorker, returning
from tests.support.kit import HEADER, HISTOGRAM, codes, finding, pk, pk_json, write
from tests.support.problems import (
    RIGHT_WEIGHTS,
    WEIGHTS,
    many_shapes,
    small_problem,
    with_small_cases,
)

ON_CPU = "--device", "cpu"
LARGE = "batch: 8192; n: 64; seed: 6"
SMALL = {"batch": 2, "n": 4, "seed": 1}
LINE = "tests: 3 whole; scored: 2 whole, 1 sampled"


def torch_file(expression="data.abs()", top=""):
    return write(
        "k.py", f"import torch\n{top}\ndef custom_kernel(data):\n    return {expression}\n"
    )


def check(file, *flags, **changes):
    return pk_json(
        "check", file, "--problem", many_shapes(**changes), *ON_CPU, "--no-bench", *flags
    )


def counts(tally):
    return tally["whole"], tally["failed"], tally["sampled"], tally["not_run"]


def test_a_sampled_case_makes_the_verdict_partial_and_is_counted_once():
    status, result = check(torch_file())
    assert (status, result["verdict"], result["official"]) == (3, "partial", "not-run")
    coverage = result["coverage"]
    assert (counts(coverage["tests"]), counts(coverage["scored"])) == ((3, 0, 0, 0), (2, 0, 1, 0))
    assert coverage["scored"]["why"] == {"too-much-work": 1}
    assert result["cases_run"] == 5 + coverage["others"]["whole"]
    assert (result["findings"], result["skipped"], result["score_us"]) == ([], [LARGE], None)


def test_one_line_tells_the_coverage_everywhere():
    arguments = "check", torch_file(), "--problem", many_shapes(), *ON_CPU, "--no-bench"
    assert pk(*arguments).stdout.count(LINE) == 1
    assert pk(*arguments, "--brief").stdout.count(LINE) == 1
    assert pk("history", "show", 1).stdout.count(LINE) == 1
    assert len(json.loads(pk("history", "--verdict", "partial", "--json").stdout)["runs"]) == 2
    assert pk("report", "-o", "report.html").returncode == 0
    assert LINE in Path("report.html").read_text()


@pytest.mark.parametrize("lift", [("--full",), ("--case", "batch=64")])
def test_full_and_a_named_case_lift_the_limit(limit_work, lift):
    limit_work(1)
    status, result = check(torch_file(), *lift, benchmarks=[{"batch": 64, "n": 64, "seed": 4}])
    assert (status, result["verdict"], result["coverage"]["scored"]["whole"]) == (0, "pass", 1)
    assert result["official"] == ("pass" if lift == ("--full",) else "not-run")


@pytest.mark.parametrize("batch", [4, 8192], ids=["whole", "sampled"])
def test_a_crash_on_a_scored_shape_fails_officially(batch):
    status, result = check(torch_file(f"undefined(data) if len(data) == {batch} else data.abs()"))
    assert (status, result["official"]) == (1, "fail")
    assert finding(result, "exception")["case"].startswith(f"batch: {batch};")


def test_a_wrong_shape_of_a_sampled_result_is_reported():
    status, result = check(torch_file("data.abs()[:4096]"))
    assert (status, finding(result, "result-shape")["case"]) == (3, LARGE)


def test_placeholders_need_no_import_of_torch_compile():
    file = torch_file(
        "print(len(data), 'torch._dynamo' in sys.modules) or data.abs() + 0", "import sys"
    )
    assert "8192 False" in check(file)[1]["output"]


def test_an_edge_case_that_is_too_large_by_its_contract_is_never_made(tmp_path):
    inputs = with_small_cases("sort_v2") / "inputs.py"
    noting = f"    print(size, file=open({str(tmp_path / 'sizes')!r}, 'a'))\n    device ="
    edges = {"long": [{"size": 5, "seed": 1}, {"size": 10**8, "seed": 1}]}
    text = inputs.read_text().replace("    device =", noting)
    write(inputs, f"{text}\ndef edge_cases():\n    return {edges}\n")
    file = torch_file("data[0].sort().values")
    status, result = pk_json("check", file, "--problem", inputs.parent, *ON_CPU, "--no-bench")
    assert (status, result["coverage"]["others"]["why"]) == (0, {"too-much-work": 1})
    assert set((tmp_path / "sizes").read_text().split()) == {"5", "1023", "1024"}


def test_a_structured_test_of_many_megabytes_runs_whole():
    tests = [{"batch": 16, "n": 512, "seed": 1, "signs": "first_positive"}]
    status, result = check(torch_file("data if (data[0] >= 0).all() else data.abs()"), tests=tests)
    assert (status, result["official"]) == (1, "fail")


def test_a_shape_that_is_too_large_runs_whole_with_a_smaller_batch():
    status, result = check(torch_file("data.abs() + (data.shape[1] == 64)"))
    (found,) = result["findings"]
    assert (status, found["severity"], found["case"]) == (3, "warning", "batch: 4; n: 64; seed: 6")


@pytest.mark.parametrize(
    "expression",
    [
        "data.abs() if (data < 0).any() else undefined",
        "data.abs() * (1 / data.abs().max().item() > 0)",
        "data.abs()[data.flatten(1).any(1)]",
        "data.abs() * (1 / max(torch.randperm(2 * len(data)).tolist()) > 0)",
    ],
)
def test_what_a_sample_left_out_fails_no_file(expression):
    assert check(torch_file(expression))[1]["verdict"] == "partial"


REUSING = "torch.abs(data, out=kept.setdefault(({}, data.shape), torch.empty_like(data)))"
CALLS = "import itertools; kept, calls = {}, itertools.count()"


@pytest.mark.parametrize("key", ["0", "data.data_ptr()", "next(calls) % 2"])
@pytest.mark.finds("reused-output")
def test_a_reused_output_fails_where_the_evaluator_keeps_outputs(key):
    status, result = check(torch_file(REUSING.format(key), CALLS), benchmarks=[SMALL])
    assert (status, result["official"], codes(result)) == (1, "fail", ["reused-output"])


def test_a_ring_of_outputs_fails_if_the_evaluator_keeps_more():
    evaluator = many_shapes(benchmarks=[SMALL]) / "eval.py"
    write(evaluator, evaluator.read_text().replace("range(3)", "range(12)"))
    file = torch_file(REUSING.format("next(calls) % 11"), CALLS)
    _, result = pk_json("check", file, "--problem", evaluator.parent, *ON_CPU, "--no-bench")
    assert codes(result) == ["reused-output"]


def test_more_kept_calls_than_the_limit_allows_never_pass(limit_work):
    limit_work(3e6)
    evaluator = many_shapes(benchmarks=[SMALL]) / "eval.py"
    write(evaluator, evaluator.read_text().replace("range(3)", "range(400)"))
    arguments = "--problem", evaluator.parent, *ON_CPU, "--no-bench"
    _, result = pk_json("check", torch_file(REUSING.format("next(calls) % 399"), CALLS), *arguments)
    assert (result["verdict"], result["official"]) == ("partial", "not-run")
    assert result["coverage"]["strict"]["why"] == {"too-much-work": 1}
    assert counts(result["coverage"]["scored"]) == (1, 0, 0, 0)


def test_every_kept_output_is_judged():
    status, result = check(
        torch_file("data.abs() + (next(calls) == 5)", CALLS), benchmarks=[SMALL | {"n": 5}]
    )
    assert (status, result["official"]) == (1, "fail")
    assert "call 2 of 3" in finding(result, "wrong-values")["message"]


def test_an_output_for_each_input_passes_where_the_evaluator_keeps_the_inputs():
    evaluator = many_shapes(benchmarks=[SMALL]) / "eval.py"
    write(evaluator, evaluator.read_text().replace("(each.clone())", "(each)"))
    file = torch_file(REUSING.format("data.data_ptr()"), CALLS)
    assert pk_json("check", file, "--problem", evaluator.parent, *ON_CPU, "--no-bench")[0] == 0


def test_a_reused_output_passes_where_the_evaluator_checks_each_at_once():
    reusing = "torch.mul(*data, out=kept.setdefault(len(data[0]), torch.empty_like(data[0])))"
    file = torch_file(reusing, "kept = {}")
    assert pk_json("check", file, "--problem", WEIGHTS, *ON_CPU, "--no-bench")[0] == 0


def test_every_kind_of_strict_check_runs_though_no_case_is_cheap(limit_work):
    limit_work(3e6)
    source = """
        kept = {}
        def custom_kernel(data):
            for _ in range(20):
                data[1].zero_()
            return kept.setdefault(id(data[0]), (data[0], data[0].bincount(minlength=256)))[1]
    """
    problem = small_problem(edge_cases={})
    status, result = pk_json("check", write("k.py", source, HEADER), "--problem", problem, *ON_CPU)
    assert (status, codes(result, "error")) == (1, ["stale-result"])


@pytest.mark.parametrize(
    ("expression", "code"),
    [
        ("data.abs()", None),
        ("kept.setdefault(id(data), (data, data.abs()))[1]", "stale-result"),
        ("data.abs() + 0 * torch.empty_like(data)", "uninitialised-read"),
    ],
)
def test_a_pass_needs_the_strict_checks_on_a_heavy_case_too(limit_work, expression, code):
    limit_work(4e7)
    file = torch_file(f"({expression}) if data.shape[1] == 1024 else data.abs()", "kept = {}")
    status, result = check(file, benchmarks=[{"batch": 1, "n": 1024, "seed": 6}])
    assert (status, codes(result, "error")) == ((1, [code]) if code else (0, []))


def test_a_strict_check_that_is_cut_short_earns_no_pass(limit_work):
    limit_work(1e7)
    loops_if_poisoned = (
        "[data + 0 for _ in range(10**5 * int(torch.empty_like(data).min() > 1e30))]"
    )
    file = torch_file(f"(len(data) == 64 and {loops_if_poisoned}, data.abs())[1]")
    status, result = check(file, benchmarks=[{"batch": 64, "n": 4, "seed": 4}])
    assert (status, result["coverage"]["scored"]["why"]) == (3, {"too-much-work": 1})


def test_the_clock_does_not_decide_what_runs():
    source = """
        import time
        def custom_kernel(data):
            time.sleep({} * (len(data[0]) == 65536 and slow.pop()) if slow else 0)
            return data[0].bincount(minlength=256) * (len(data[0]) != 65520)
        slow = [1]
    """
    problem = small_problem(edge_cases={"a tail": [{"size": 65520, "contention": 10, "seed": 1}]})
    arguments = "--problem", problem, *ON_CPU, "--no-bench"
    quick, slow = (
        pk_json("check", write("k.py", source.format(seconds), HEADER), *arguments)[1]
        for seconds in (0, 1.5)
    )
    assert (slow["verdict"], slow["coverage"]) == ("fail", quick["coverage"])


@pytest.mark.parametrize(("later", "verdict"), [("0", "partial"), ("(n == 16)", "fail")])
@pytest.mark.finds("needs-gpu")
def test_a_case_that_needs_a_gpu_does_not_end_the_check(later, verdict):
    source = f"""
        import torch
        def custom_kernel(data):
            if (n := data.shape[1]) == 8:
                data.to_sparse()
            return data.abs() + {later}
    """
    _, result = check(write("k.py", source))
    assert (result["verdict"], finding(result, "needs-gpu")["case"][:14]) == (
        verdict,
        "batch: 2; n: 8",
    )


def test_a_reference_that_cannot_run_here_is_reported_before_any_build():
    reference = many_shapes() / "reference.py"
    write(reference, reference.read_text().replace("data.abs()", "data.to_sparse()"))
    file = torch_file(top="print('building')")
    done = pk("check", file, "--problem", reference.parent, *ON_CPU)
    assert (done.returncode, "The file is only built." in done.stderr) == (3, True)
    assert "building" in done.stdout


def test_a_gpu_that_is_too_small_for_the_scored_case_gives_partial(host):
    host.memory_bytes = 1 << 20
    status, result = pk_json("check", write("k.py", returning(), HEADER))
    assert (status, result["verdict"], result["official"]) == (3, "partial", "not-run")
    assert result["coverage"]["scored"]["why"] == {"too-little-memory": 1}


def test_a_partial_file_packs_and_submits(host, server):
    host.memory_bytes = 1 << 20
    file = write("k.py", returning(), HEADER)
    assert (pk_json("pack", file)[1]["verdict"], Path("k_packed.py").exists()) == ("partial", True)
    assert pk("submit", file, "--mode", "test").returncode == 0


def test_a_traces_findings_are_kept(host, monkeypatch):
    symptom = p.Symptom("side-stream", "A kernel runs on another stream.")
    answering(monkeypatch, {p.Trace: p.Observation((symptom,))})
    status, result = pk_json("check", write("k.py", returning(), HEADER))
    assert (status, codes(result, "error")) == (1, ["side-stream"])


@pytest.mark.finds("below-floor")
def test_a_time_too_short_for_reading_the_input_fails(host):
    host.peak_bytes_per_s = 1e12  # so the scored case's 10 MiB take 10.5 µs
    for time_us, errors in ((10, ["below-floor"]), (11, [])):
        result = pk_json("check", write("k.py", returning(time_us), HEADER))[1]
        assert codes(result, "error") == errors


def test_gpu_chooses_the_emulated_card():
    source = f"import torch\nprint(torch.cuda.get_device_capability())\n{HISTOGRAM}"
    arguments = "--case", "size=5120", *ON_CPU, "--gpu", "b200"
    assert pk_json("diff", write("k.py", source, HEADER), *arguments)[1]["output"] == "(10, 0)\n"


def test_a_file_with_no_whole_case_is_not_run(limit_work):
    limit_work(1)
    status, result = pk_json("check", write("k.py", RIGHT_WEIGHTS), "--problem", WEIGHTS, *ON_CPU)
    assert (status, result["verdict"], result["cases_run"]) == (3, "not-run", 0)


def test_a_pass_on_one_case_does_not_hide_a_partial_check_in_the_report(host):
    host.memory_bytes = 1 << 20
    file = write("k.py", returning(), HEADER)
    assert (pk("check", file).returncode, pk("check", file, "--case", "size=5120").returncode) == (
        3,
        0,
    )
    pk("report", "-o", "report.html")
    assert '<b class="partial">partial</b>' in Path("report.html").read_text()


def answering(monkeypatch, replies):
    """The fake worker gives each reply once, to the first request of its type."""
    answer = FakeWorker._answer
    monkeypatch.setattr(
        FakeWorker, "_answer", lambda self, r: replies.pop(type(r), None) or answer(self, r)
    )


@pytest.mark.finds("interrupted")
def test_an_interrupted_check_is_no_pass(host):
    file = write("k.py", "def custom_kernel(case):\n    raise KeyboardInterrupt\n", HEADER)
    status, result = pk_json("check", file)
    assert (status, result["verdict"], codes(result)) == (130, "not-run", ["interrupted"])


NO_MEMORY = p.Fault(("OutOfMemoryError",), "CUDA out of memory", by_submission=False)
FLAKY = p.Observation((p.Symptom("flaky-result", "Call 7 is wrong."),))


@pytest.mark.finds("case-skipped")
def test_a_rare_failure_after_a_skipped_step_is_a_failure(host, monkeypatch):
    answering(monkeypatch, {p.Probe: NO_MEMORY, p.Repeat: FLAKY})
    status, result = pk_json("check", write("k.py", returning(), HEADER))
    assert (status, codes(result)) == (1, ["case-skipped", "flaky-result"])


def test_a_failure_after_a_call_that_was_cut_short_must_recur_but_is_reported(tmp_path):
    source = f"""
        import os
        def custom_kernel(data):
            if (n := data.shape[1]) == 8:
                data.to_sparse()
            if n == 16 and not os.path.exists({str(tmp_path / "failed")!r}):
                os.mkdir({str(tmp_path / "failed")!r})
                return data
            return data.abs()
    """
    _, result = check(write("k.py", source), benchmarks=[SMALL])
    assert result["verdict"] == "partial"
    assert "did not recur" in finding(result, "check-skipped")["message"]


def test_a_scored_case_that_could_not_be_timed_is_no_pass(host, monkeypatch):
    answering(monkeypatch, {p.Time: NO_MEMORY})
    _, result = pk_json("check", write("k.py", returning(), HEADER))
    assert (result["verdict"], result["official"], result["score_us"]) == (
        "partial",
        "not-run",
        None,
    )


def test_a_reused_output_passes_where_the_evaluator_copies_each():
    evaluator = many_shapes(benchmarks=[SMALL]) / "eval.py"
    write(evaluator, evaluator.read_text().replace("(each.clone())", "(each.clone()).clone()"))
    file = torch_file(REUSING.format(0), CALLS)
    assert pk_json("check", file, "--problem", evaluator.parent, *ON_CPU, "--no-bench")[0] == 0
