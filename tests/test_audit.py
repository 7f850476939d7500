"""`pk audit`, the same search within a check, and each case's margin."""

import json
import shlex
import shutil
import textwrap
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from popcorn_kit.audit import InterruptedAudit, Journal, RunContext, audit
from popcorn_kit.engine import auditing, devices, route
from popcorn_kit.model.cases import parse_spec
from popcorn_kit.model.host import ConnectionLostError
from popcorn_kit.model.protocol import Fault, Official, innermost
from popcorn_kit.source.problem import find_problem
from tests.support.fake_emulator import KERNEL, emulating
from tests.support.fake_host import GPU, FakeWorker, returning
from tests.support.kit import HEADER, ROOT, codes, finding, pk, pk_json, write
from tests.support.problems import BASIS, many_shapes, small_problem, with_small_cases

FAMILIES = "--problem", ROOT / "tests/data/families"
UNIT = "def custom_kernel(x):\n    return {}\n"
# Right on every official case.
POSITIVE_ONLY = UNIT.format("(x.abs() if len(x) == 64 else x) / x.norm()")
WITH_EPSILON = UNIT.format("x / (x.square().sum() + 1e-15).sqrt()")
WRONG_IF_CONTENDED = returning("'wrong' if case['contention'] > 200 else 10")


@pytest.fixture
def pairs_only(monkeypatch):
    monkeypatch.setattr(auditing, "_FEWEST_INPUTS", 0)
    monkeypatch.setattr(auditing, "_SEEDS", 0)


def audited(*arguments):
    done = pk("audit", *arguments, "--json")
    document = json.loads(done.stdout)
    return done.returncode, document["results"][0], document["audit"]


def cases(found, status):
    return [parse_spec(each["case"]) for each in found["inputs"] if each["status"] == status]


def test_a_family_that_only_the_generators_code_names_is_found_and_replays(pairs_only):
    status, result, found = audited(write("k.py", POSITIVE_ONLY), *FAMILIES)
    assert (status, result["verdict"], result["official"]) == (1, "fail", "not-run")
    assert found["shapes"] == ["n: 16", "n: 64"]
    assert found["settings"] == {
        "decades": [1, 2, 4, 6, 8, 12],
        "kind": ["plain", "tiny", "negative", "zero"],
    }
    assert {(each["n"], each["kind"]) for each in cases(found, "wrong")} == {(64, "negative")}
    rejected = cases(found, "rejected")
    assert rejected and all(each["kind"] == "zero" or each["decades"] == 12 for each in rejected)
    assert found["pairs_covered"] == found["pairs"] == 2 * 6 + 2 * 4 + 6 * 4
    assert len(result["findings"]) == 1
    for failure in found["failures"]:
        words = shlex.split(failure["replay"])
        assert pk(*words[words.index("diff") :]).returncode == 1
    text = pk("audit", "k.py", *FAMILIES, "--budget", 0.01).stdout
    rows = {line.split()[0]: line.split()[1:] for line in text.splitlines()}
    assert (rows["n"], rows["zero"], rows["negative"][2]) == (["16", "64"], ["?", "?"], "FAIL")
    assert text.count("replay: ") >= len(found["failures"])


@pytest.mark.finds("fails-other-input")
def test_a_check_warns_of_wider_values_and_shows_what_the_checker_reports(limit_work):
    limit_work(3e9)
    status, result = pk_json("check", write("k.py", WITH_EPSILON), *FAMILIES, "--no-bench")
    assert (status, result["verdict"], result["official"]) == (0, "pass", "pass")
    case = parse_spec(finding(result, "fails-other-input")["case"])
    assert (case["kind"], case["decades"] > 4) == ("tiny", True)
    assert [each["report"].startswith("residual=") for each in result["margins"]] == [True] * 4
    text = pk("history", "show", result["run"]).stdout
    assert ["n/decades/kind", "residual"] in map(str.split, text.splitlines())


def test_each_case_has_its_own_share_of_the_tolerance():
    problem = with_small_cases("vectorsum_v2")
    tests = find_problem(str(problem)).tests
    off = f"data[0].double().sum().float() * (1 + 5e-6 * (len(data[0]) == {tests[1]['size']}))"
    write("k.py", f"def custom_kernel(data):\n    return {off}\n")
    _, result = pk_json("check", "k.py", "--problem", problem, "--case", "all", "--no-bench")
    assert [round(each["tolerance_used"], 1) for each in result["margins"]] == [0, 0.5]


def test_a_problem_that_only_its_evaluator_can_call_is_audited_through_it(pairs_only, monkeypatch):
    monkeypatch.setattr(route, "unusual_call", lambda *_: "in its own way")
    write("k.py", UNIT.format("x / (x.norm() + 1e-5)"))
    status, _, found = audited("k.py", "--problem", BASIS)
    assert (status, [each["kind"] for each in cases(found, "wrong")]) == (1, ["tiny"])


def test_the_reference_passes_and_a_shape_that_is_too_large_makes_it_partial(pairs_only):
    status, result, found = audited(write("k.py", UNIT.format("x / x.norm()")), *FAMILIES)
    assert (status, result["verdict"], result["findings"]) == (0, "pass", [])
    write("abs.py", UNIT.format("x.abs()"))
    status, result, found = audited("abs.py", "--problem", many_shapes(), "--device", "cpu")
    assert (status, result["verdict"], found["pairs_covered"]) == (3, "partial", found["pairs"])
    assert found["too_large"] == ["batch: 8192; n: 64"]


def test_a_choice_kept_from_an_earlier_input_is_not_given_a_replay_that_passes(pairs_only):
    kernel = """
        CALLS = []
        def custom_kernel(x):
            CALLS.append(x)
            return (CALLS[0] if len(CALLS) > 12 else x) / x.norm()
    """
    _, _, found = audited(write("k.py", kernel), *FAMILIES)
    assert found["failures"]
    for failure in found["failures"]:
        assert (failure["code"], "--fresh" in failure["replay"]) == ("order-dependent", True)


def families_with(generator, **cases):
    """The problem `families` with another generator, and perhaps other cases."""
    for name in ("families", "many_shapes"):
        shutil.copytree(ROOT / "tests/data" / name, name)
    reference, task = Path("families/reference.py"), Path("families/task.yml")
    reference.write_text(reference.read_text() + textwrap.dedent(generator))
    task.write_text(yaml.safe_dump(yaml.safe_load(task.read_text()) | cases))
    return "--problem", Path("families").absolute()


def test_only_the_problems_own_faults_excuse_an_input_and_never_a_whole_shape(pairs_only):
    generator = """
        import os
        def generate_input(n, rows, kind="plain", seed=1):
            if kind == "fatal":
                os._exit(1)
            assert n < 64 or seed == 1
            size = 2**42 if kind == "huge" else n
            return torch.ones(rows, size // rows) * (-1 if kind == "negative" else 1)
        def ref_kernel(data):
            return (data.abs() if os.environ.get("BROKEN") else data) / data.norm()
    """
    shapes = [{"n": 16, "rows": 2}, {"n": 64, "rows": 4}]
    problem = families_with(generator, tests=shapes[:1], benchmarks=shapes)
    breaking = f"import os\nos.environ['BROKEN'] = '1'\n{UNIT.format('x.abs() / x.norm()')}"
    status, result, found = audited(write("k.py", breaking), *problem, "--device", "cpu")
    assert (found["shapes"], found["too_large"]) == (["n: 16; rows: 2", "n: 64; rows: 4"], [])
    outcomes = {(each["kind"], name) for name in found["counts"] for each in cases(found, name)}
    assert outcomes >= {("fatal", "rejected"), ("huge", "not-run"), ("negative", "wrong")}
    assert (status, codes(result)) == (1, ["wrong-values", "check-skipped"])
    assert parse_spec(finding(result, "check-skipped")["case"])["n"] == 64


def test_an_audit_resumes_until_the_file_changes(host):
    write("k.py", WRONG_IF_CONTENDED, HEADER)
    status, _, first = audited("k.py")
    assert (status, {each["contention"] for each in cases(first, "wrong")}) == (1, {270})
    second = audited("k.py")[2]
    assert (second["resumed"], second["inputs"][:100]) == (100, first["inputs"])
    assert len({each["case"] for each in second["inputs"]}) == 200
    assert audited("k.py", "--fresh")[2]["inputs"] == first["inputs"]
    write("k.py", returning(), HEADER)
    status, _, changed = audited("k.py")
    assert (status, changed["resumed"]) == (0, 0)


def test_a_resumed_audit_knows_whether_earlier_inputs_ran_a_kernel(host, monkeypatch, pairs_only):
    emulating(monkeypatch)
    problem = small_problem(benchmarks=[{"size": 4096, "contention": 10, "seed": 1}])
    host.gpus = []
    for source, expected in ((KERNEL, []), (f"UNUSED_{KERNEL}", ["never-launched"])):
        write("k.py", source + returning())
        for _ in range(2):  # the second has nothing left to try
            assert codes(audited("k.py", "--problem", problem)[1]) == expected


def test_a_crash_is_kept_for_the_next_audit_unless_the_machine_is_broken(host, pairs_only):
    write("k.py", returning("'crash' if case['contention'] > 200 else 10"), HEADER)
    host.control_fault = Fault(("OSError",), "no device", by_submission=True)
    status, result, _ = audited("k.py")
    assert (status, codes(result)) == (3, ["machine-error"])
    host.control_fault = None
    assert (audited("k.py")[0], audited("k.py")[2]["resumed"]) == (1, 7)


def test_no_input_starts_that_would_overrun_the_budget(host, monkeypatch):
    def clock():
        return 4.0 * sum(isinstance(r, Official) for w in host.workers for r in w.requests)

    monkeypatch.setattr(auditing, "time", SimpleNamespace(monotonic=clock))
    status, result, found = audited(write("k.py", returning(), HEADER), "--budget", 18)
    assert (status, result["verdict"], found["seconds"]) == (3, "partial", 16)
    assert (found["pairs_covered"], found["pairs"], found["inputs_per_minute"]) == (4, 7, 15)
    assert audited("k.py", "--budget", 18)[0] == 0
    assert "--budget must be a positive" in pk("audit", "k.py", "--budget", 0).stderr


def test_several_gpus_share_the_inputs_and_make_up_for_a_lost_one(host, monkeypatch):
    host.gpus, send, calls = [GPU] * 3, FakeWorker.send, Counter()

    def losing(worker, request):
        if isinstance(innermost(request), Official):
            calls[worker] += 1
            if calls.total() == 5:
                raise ConnectionLostError("gone")
        send(worker, request)

    monkeypatch.setattr(FakeWorker, "send", losing)
    monkeypatch.setattr(devices, "PAUSE_SECONDS", 0)
    slow = f"import time\n{returning('time.sleep(0.002) or 10')}"
    status, result, found = audited(write("k.py", slow, HEADER))
    assert (status, codes(result), found["pairs_covered"]) == (0, ["worker-lost"], 7)
    assert len({each["case"] for each in found["inputs"]}) == len(found["inputs"])
    assert len(calls) > 1


def test_ctrl_c_keeps_what_was_found(host):
    def progress(message):
        if "auditing: 20 inputs" in message:
            raise KeyboardInterrupt

    write("k.py", WRONG_IF_CONTENDED, HEADER)
    with pytest.raises(InterruptedAudit) as interruption:
        audit("k.py", journal=Journal(), context=RunContext(progress))
    assert interruption.value.audit.result.verdict == "fail"
    assert audited("k.py")[2]["resumed"] == 20


def test_a_file_that_does_not_load_fails_without_a_search(host):
    for text, code in (("def custom_kernel(:\n", "syntax-error"), ("1 / 0\n", "exception")):
        status, result, found = audited(write("k.py", text + returning(), HEADER))
        assert (status, codes(result), found) == (1, [code], None)


def test_brief_has_the_failing_cells_and_their_commands(host):
    done = pk("audit", write("k.py", WRONG_IF_CONTENDED, HEADER), "--brief")
    found = json.loads(done.stdout)["audit"]
    assert [cell["family"] for cell in found["cells"]] == ["contention: 270"]
    assert all("--case" in failure["replay"] for failure in found["failures"])
    assert len(done.stdout) < 4096
