"""Reading SOL-ExecBench's files, which runs none of their code."""

import copy
import json
import operator
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from popcorn_kit.engine.sol_score import sol_score_of
from popcorn_kit.errors import KitError
from popcorn_kit.model.axes import evaluate
from popcorn_kit.model.execbench import sol_score
from popcorn_kit.model.result import Benchmark, Environment, Result
from popcorn_kit.source.problem import find_problem
from popcorn_kit.source.submission import read_submission
from tests.support.execbench import (
    DEFINITION,
    NAME,
    PASSING,
    RETURNING,
    safetensors,
    solution,
    workload,
    write_problem,
    write_solution,
)
from tests.support.kit import pk, write


def changed(content, path, value):
    """A copy with `value` at the path, or without that field if it is `...`."""
    content = inner = copy.deepcopy(content)
    for step in path[:-1]:
        inner = inner[step]
    inner.pop(path[-1]) if value is ... else operator.setitem(inner, path[-1], value)
    return content


def paths_in(content, path=()):
    is_nested = isinstance(content, dict | list)
    for step in (
        (content if isinstance(content, dict) else range(len(content))) if is_nested else ()
    ):
        yield (*path, step)
        yield from paths_in(content[step], (*path, step))


def test_a_tree_of_both_layouts_is_added_and_shown():
    write_problem("data/benchmark/L1/001_scale")
    write("data/trace/definitions/norm/other.json", json.dumps(DEFINITION | {"name": "other"}))
    wrapped = {"definition": "other", "workload": workload(5), "evaluation": None}
    write("data/trace/workloads/norm/other.jsonl", json.dumps(wrapped))
    assert "Added 2 problems" in pk("problems", "add", "data").stdout
    assert find_problem("other").tests == ({"rows": 5, "seed": 200},)
    assert find_problem("L1/001_scale").name == NAME
    shown = pk("problems", NAME).stdout
    assert "x: float32[rows, columns], factor: float32" in shown
    assert "pairs = columns // 2" in shown
    assert "none: it needs a baseline and a bound" in shown


def test_workloads_with_the_same_axes_stay_apart_with_their_own_tolerances():
    loose = {"max_atol": 0.5, "required_match_ratio": 0.5}  # the evaluator ignores that spelling
    write("problem/config.json", '{"seed": 7, "iterations": 3}')
    problem = find_problem(
        str(write_problem(workloads=[workload(4), workload(4, tolerance=loose)]))
    )
    assert problem.tests == tuple({"rows": 4, "workload": n, "seed": 7} for n in (1, 2))
    definition = problem.execbench.definition
    rule = definition.workloads[definition.workload_index(problem.tests[1])].rule
    assert (rule.atol, rule.matched_ratio, definition.iterations) == (0.5, 0.99, 3)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("inputs", "x", "dtype"), "fp32", '`inputs.x.dtype` cannot be "fp32"'),
        (("inputs", "x", "shape", 0), "lines", "`inputs.x.shape` uses the axis 'lines'"),
        (("inputs", "x", "shape"), ..., "`inputs.x.shape` is missing"),
        (("axes", "columns", "value"), -1, "`axes.columns.value` cannot be -1"),
        (("axes", "columns", "value"), 2**61, "`axes` make x too large"),
        (("axes", "pairs", "expression"), "rows / 2", "is 1.5, which is not a whole number"),
        (("axes", "pairs", "expression"), "9**9**9", "`axes.pairs.expression` cannot be evaluated"),
        (("axes", "pairs", "expression"), "exit(1)", "may hold only numbers"),
        (("reference",), "def run(factor, x): pass", "`reference` defines run(factor, x)"),
        (("reference",), "def run(", "`reference` is not valid Python"),
        (("custom_inputs_entrypoint",), "make", "`custom_inputs_entrypoint` names no"),
        (("description",), "x" * 8_000_000, "more than 8,000,000 bytes"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_bad_definition_is_refused_by_its_field(path, value, message):
    write_problem(**changed(DEFINITION, path, value))
    done = pk("problems", "add", "problem")
    assert (done.returncode, message in " ".join(done.stderr.split())) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("axes", "rows"), ..., "`axes.rows` is missing"),
        (("inputs", "factor", "value"), ..., "`inputs.factor.value` is missing"),
        (("inputs", "x", "type"), "custom", "`inputs.factor` is not custom"),
        (("tolerance",), {"max_atol": "tight"}, '`tolerance.max_atol` cannot be "tight"'),
    ],
)
def test_a_bad_workload_is_refused_by_its_line_and_field(path, value, message):
    write_problem(workloads=[workload(1), changed(workload(2), path, value)])
    with pytest.raises(KitError, match=f"workload.jsonl:2: {message}"):
        find_problem("problem")


JSON_VALUES = st.sampled_from(
    [..., None, True, -1, 0, 2**70, 1.5, float("nan"), "", "x", "../x", "\0", "\ud800", [], [0], {}]
)
FILES = {
    "definition.json": DEFINITION,
    "workload.jsonl": workload(2, tolerance={"max_atol": 1}),
    "bounds.json": {"workloads": [{"axes": {"rows": 2}, "sol_ms": 1, "baseline_latency_ms": 2}]},
    "solution.json": solution({"k.py": PASSING, "a/b.py": "x = 1"}),
}


@settings(max_examples=200)
@given(st.sampled_from([(n, p) for n, each in FILES.items() for p in paths_in(each)]), JSON_VALUES)
def test_any_value_in_any_field_is_read_or_refused_by_file(place, value):
    name, path = place
    for file, content in (FILES | {name: changed(FILES[name], path, value)}).items():
        write(f"problem/{file}", json.dumps(content))
    try:
        submission = read_submission(Path("problem/solution.json"))
    except KitError as error:
        assert str(error).count("problem/") >= 1
    else:
        assert submission.problem.staged()["_reference.py"] == RETURNING.encode()


EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b", "0", "2", "3", "0.5"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*/%") | st.just("//"), inner)
        | inner.map("-{}".format)
        | inner.map("({})**2".format)
    ),
    max_leaves=5,
)


@given(EXPRESSIONS)
def test_an_expression_has_pythons_value_if_that_is_whole(expression):
    sizes = {"a": 6, "b": 7}
    try:
        value = eval(expression, dict(sizes))
    except ZeroDivisionError:
        value = 0.5
    if value == int(value) and abs(value) < 2**62:
        assert evaluate(expression, sizes) == value
    elif abs(value) < 2**62:
        with pytest.raises(ValueError, match=r"whole number|cannot be evaluated"):
            evaluate(expression, sizes)


@pytest.mark.parametrize(
    ("sources", "spec", "message"),
    [
        ({"k.py": PASSING, "../up.py": "1"}, {}, r"`sources\[1\].path` leads out of the solution"),
        ({"/tmp/k.py": PASSING}, {}, r"`sources\[0\].path` leads out of the solution"),
        ({"k.py": PASSING, "a\\..\\..\\b": "1"}, {}, "leads out of the solution"),
        ({"k.py": PASSING, "link.py": None}, {}, "is a link that leads out of the solution"),
        ({"k.py": PASSING, "k.py/x": "1"}, {}, "collides with the source k.py"),
        ({"k.py": PASSING, "_reference.py": "1"}, {}, "which the evaluator overwrites"),
        ({"k.py": None}, {}, "k.py, which does not exist"),
        ({"k.py": PASSING}, {"entry_point": "k.py"}, "`spec.entry_point` must name a file and"),
        ({"k.py": PASSING}, {"languages": ["triton", "cuda_cpp"]}, "`spec.languages` mixes"),
        ({"k.py": PASSING}, {"target_hardware": ["H100"]}, r"`spec.target_hardware\[0\]` cannot"),
        ({"src/k.cu": "1"}, {"languages": ["cuda_cpp"]}, "outside subfolders"),
    ],
)
def test_a_bad_solution_is_refused_by_its_field(sources, spec, message):
    (write_problem() / "link.py").symlink_to(write("secret.py", "1").absolute())
    with pytest.raises(KitError, match=message):
        read_submission(write_solution(sources, **spec))


def test_files_as_windows_saves_them_give_the_same_problem_and_version():
    def read(folder, save):
        for name, content in FILES.items():
            listed = (
                changed(content, ("sources", 0, "content"), ...) if "spec" in content else content
            )
            write(f"{folder}/{name}", "").write_bytes(save(json.dumps(listed) + "\n"))
        write(f"{folder}/k.py", "").write_bytes(save(PASSING))
        submission = read_submission(Path(folder, "solution.json"))
        return submission.sha256, submission.problem.revision, submission.problem.bounds

    windows = read("My Files", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert windows == read("clean", str.encode)


def test_a_stored_input_is_found_as_the_evaluator_finds_it_and_is_checked():
    stored = {"type": "safetensors", "path": "data/trace/blob/a.safetensors", "tensor_key": "x"}
    write_problem("data/benchmark/L1/p", [changed(workload(1), ("inputs", "x"), stored)])
    problem, blob = find_problem("data/benchmark/L1/p"), write("data/trace/blob/a.safetensors", "")
    raw = bytes(range(256)) * 4
    blob.write_bytes(safetensors(first=("I8", [3], b"abc"), x=("F32", [1, 256], raw)))
    assert problem.staged()["_stored_0.bin"] == raw
    for content, message in {
        safetensors(x=("F16", [1, 256], raw)): r"is F16\[1, 256\] in .* needs F32\[1, 256\]",
        safetensors(y=("F32", [1, 256], raw)): "`inputs.x.tensor_key` names no tensor",
        safetensors(x=("F32", [1, 256], raw))[:-1]: "is damaged",
        b"version https://git-lfs.github.com/spec/v1": "git lfs pull",
    }.items():
        blob.write_bytes(content)
        with pytest.raises(KitError, match=message):
            problem.staged()
    blob.unlink()
    with pytest.raises(KitError, match="FLASHINFER_TRACE_DIR"):
        problem.staged()


def test_plain_python_takes_what_it_imports_and_its_style_from_its_parameters():
    write_problem()
    write("problem/parts/__init__.py", "from . import deep\n")
    write("problem/parts/deep.py", "import triton\nSOURCE = 'kernel.cu'\n")
    write("problem/parts/kernel.cu", "// for NVRTC\n")
    write("problem/unrelated.py", "1\n")
    read = read_submission(write("problem/my v1.2.py", "import parts\n" + PASSING)).solution
    assert [*read.texts] == ["my_v1_2.py", "parts/__init__.py", "parts/deep.py", "parts/kernel.cu"]
    assert (read.fields.spec.languages, read.fields.spec.destination_passing_style) == (
        ["triton"],
        True,
    )
    assert not read_submission(write("problem/r.py", RETURNING)).entry_point.passes_outputs
    write("outside.py", "1\n")
    with pytest.raises(KitError, match="leads out of the solution"):
        read_submission(
            write("problem/k.py", "import sys\nsys.path.append('..')\nimport outside\n")
        )


def test_plain_cpp_takes_its_binding_and_what_that_calls_but_no_other_version():
    write_problem()
    for name in ("one", "two"):
        write(f"problem/{name}.cu", '#include "shared.cuh"\nvoid launch(float* x) { }\n')
    write("problem/shared.cuh", "#include <cublas_v2.h>\n__global__ void scale() {}\n")
    binding = """
        void launch(float* x);
        void forward(Tensor x, double factor, Tensor scaled, Tensor sums) { launch(nullptr); }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &forward); }
    """
    main = write("problem/main.cpp", binding)
    submission = read_submission(Path("problem/two.cu"))
    entry = submission.entry_point
    assert (entry.file, entry.extension.units) == ("main.cpp", ("two.cu", "main.cpp"))
    assert (entry.passes_outputs, entry.extension.ld_flags) == (True, ("-lcublas",))
    assert submission.has_cuda
    with pytest.raises(KitError, match=r"function launch, and finds it in one\.cu and two\.cu"):
        read_submission(main)


def test_the_sol_score_needs_bounds_for_the_card_that_was_timed():
    def score(card, **bounds):
        if bounds:
            write("problem/bounds.json", json.dumps({"data": bounds}))
        times = tuple(Benchmark({}, (us,), True, 0) for us in (3000, 2000))
        here = Environment("cuda", card, "3", "2")
        result = Result("k", NAME, None, "", (), here, benchmarks=times, score_us=1)
        return sol_score_of(result, find_problem("problem").bounds)

    write_problem()
    listed = [
        {"axes": {"rows": rows, "columns": 256}, "baseline_latency_ms": 3, "sol_ms": bound}
        for rows, bound in ((3, 2), (8, 1))
    ]
    assert "no bounds.json" in score("NVIDIA B200").why_none
    found = score("NVIDIA B200", workloads=listed)
    assert (found.cases, found.score) == ((0.5, 1), 0.75)
    assert "are for the B200" in score("NVIDIA H200", workloads=listed).why_none
    assert "workload 1" in score("NVIDIA B200", workloads=listed[:1]).why_none
    assert "placeholders" in score("NVIDIA B200", workloads=listed, sol_is_dummy=True).why_none
    assert [sol_score(time, baseline=2, bound=2) for time in (2, 3)] == [1, 0]
