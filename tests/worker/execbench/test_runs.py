"""Checking, tuning and packing SOL-ExecBench solutions in real workers."""

import json
import struct
from pathlib import Path

import pytest

from popcorn_kit.engine.plans import strict
from tests.support.execbench import (
    DEFINITION,
    NAME,
    PASSING,
    RETURNING,
    safetensors,
    workload,
    write_problem,
    write_solution,
)
from tests.support.kit import HAS, codes, finding, pk, pk_json, write

TRITON = """
import triton
import triton.language as tl

BLOCK = 256  # %CHOICE% BLOCK block 128,256


@triton.jit
def scale(x, out, factor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * 256 + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at) * factor)
"""
CALLS_TRITON = """
from parts import kernel

def run(x, factor, scaled, sums):
    kernel.scale[(len(x),)](x, scaled, factor, kernel.BLOCK)
    sums.copy_(x[:, ::2] + x[:, 1::2])
"""
# Python's own API builds in a second, where torch's takes a minute.
MODULE = """
#include <Python.h>
#include "include/launch.h"

static float* address(PyObject* tensor) {
  return (float*)PyLong_AsVoidPtr(PyObject_CallMethod(tensor, "data_ptr", nullptr));
}
static PyObject* run(PyObject*, PyObject* given) {
  PyObject** at = PySequence_Fast_ITEMS(given);
  const int rows = PyObject_Length(at[0]);
  launch(address(at[0]), PyFloat_AsDouble(at[1]), address(at[2]), address(at[3]), rows);
  Py_RETURN_NONE;
}
static PyMethodDef methods[] = {{"run", run, METH_VARARGS}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "benchmark_kernel", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_benchmark_kernel() { return PyModule_Create(&module); }
"""
KERNEL = """#pragma once
__global__ void scale(const float* x, float factor, float* scaled, float* sums) {
  const int i = blockIdx.x * 256 + threadIdx.x;
  scaled[i] = x[i] * factor;
  atomicAdd(sums + i / 2, x[i + PAST]);
}
"""
CACHING = """
known = {}
def run(x, factor):
    return known.setdefault(x[0, 0].item(), (x * factor, x[:, ::2] + x[:, 1::2]))
"""
LAUNCH = "void launch(const float* x, float factor, float* scaled, float* sums, int rows)"
needs_triton = pytest.mark.skipif(not HAS["triton"], reason="needs Triton")


def check(text, *arguments):
    write_problem(workloads=[workload(8)])
    return pk_json("check", write("problem/k.py", text), "--no-bench", *arguments)[1]


def test_gpu_modes_rules_do_not_apply_and_either_style_passes():
    as_dict = (
        "import torch  # a stream\n"
        "def run(x, factor):\n"
        "    assert x.data_ptr() % 256 == 0\n"
        "    return {'sums': x[:, ::2] + x[:, 1::2], 'scaled': x * factor, 'extra': None}\n"
    )
    for text in (PASSING, as_dict):
        result = check(text)
        assert (result["verdict"], result["official"], codes(result)) == ("pass", "pass", [])
        assert result["sol"]["score"] is None


@pytest.mark.parametrize(
    ("text", "code", "verdicts"),
    [
        (PASSING + "    scaled[0] += 1\n", "wrong-values", ("fail", "fail")),
        (
            PASSING.replace("scaled.copy_(x *", "scaled.view(-1)[9:].copy_(x.view(-1)[9:] *"),
            "unwritten-output",
            ("fail", "pass"),
        ),
        (PASSING + "    scaled[-1, -9:] = 50\n", "wrong-values", ("fail", "pass")),
        pytest.param(
            # As after a tie, these wrong zeros move with the input.
            PASSING + "    sums[x[:, 0].argmax(), :9] = 0\n",
            "tolerated-errors",
            ("pass", "pass"),
            marks=pytest.mark.finds("tolerated-errors"),
        ),
        (CACHING, "stale-result", ("fail", "pass")),
        (
            f"old = {{}}\n{PASSING}    scaled.copy_(old.setdefault(x[0, 0].item(), x * factor))\n",
            "stale-result",
            ("fail", "pass"),
        ),
        (PASSING.replace(", sums):", "):"), "exception", ("fail", "fail")),
        (RETURNING.replace("x * factor", "x.double() * factor"), "result-dtype", ("fail", "fail")),
        (
            PASSING
            + "    from torch.utils.cpp_extension import load_inline\n    load_inline('a', '')\n",
            "exception",
            ("fail", "fail"),
        ),
        pytest.param(
            "import threading\nstarts = [int, threading.Timer(60, int).start]\n"
            + PASSING
            + "    starts and starts.pop(0)()\n",
            "extra-thread",
            ("fail", "fail"),
            marks=pytest.mark.finds("extra-thread"),
        ),
        (
            "import torch\ntorch.cuda.Event.elapsed_time = lambda *_: 0\n" + PASSING,
            "patched-harness",
            ("fail", "fail"),
        ),
    ],
    ids=lambda each: each if isinstance(each, str) and "\n" not in each else "",
)
def test_a_wrong_solution_gets_the_evaluators_verdict_and_the_kits(text, code, verdicts):
    result = check(text, "--case", "all")
    assert (codes(result), (result["verdict"], result["official"])) == ([code], verdicts)


READS_STAGED_FILES = """
import json
names = "definition.json", "workload.jsonl", "config.json", "solution.json"
definition, workload, config, solution = (json.load(open(name)) for name in names)
assert solution["definition"] == definition["name"] and 8 in workload["axes"].values()
assert (config["iterations"], workload["tolerance"]["max_error_cap"]) == (50, None)
assert definition["hf_id"] is definition["axes"]["rows"]["description"] is None
assert solution["spec"]["compile_options"] is None
"""


@pytest.mark.parametrize(
    ("first_line", "code", "verdict"),
    [
        ("from . import helper", None, "pass"),
        ("import helper", "exception", "fail"),
        (READS_STAGED_FILES, None, "pass"),
    ],
    ids=["relative import", "absolute import", "staged files"],
)
def test_a_solution_imports_and_reads_what_the_evaluator_lets_it(first_line, code, verdict):
    write_problem(workloads=[workload(8)])
    future = "from __future__ import annotations\n"
    sources = {"parts/main.py": f"{future}{first_line}\n{PASSING}", "parts/helper.py": future}
    path = write_solution(sources, entry_point="parts/main.py::run")
    result = pk_json("check", path, "--no-bench", "--official")[1]
    assert (codes(result), result["verdict"]) == ([code] if code else [], verdict)


@pytest.mark.parametrize("is_large", [False, True])
def test_a_slice_keeps_its_strides_and_a_constant_weight_must_be_read(is_large, monkeypatch):
    if is_large:  # so that its probe is part of its repeat
        monkeypatch.setattr(strict, "_PROBE_SHARE", 0)
        monkeypatch.setattr(strict, "_PROBE_BYTES", 0)
        monkeypatch.setattr(strict, "_at_least_once", lambda *_: iter(()))
    inputs = {"x": DEFINITION["inputs"]["x"], "weight": {"shape": ["columns"], "dtype": "float32"}}
    reference = (
        "import torch\n"
        "def run(x, weight):\n"
        "    return x.as_strided(x.shape, (512, 1)) * weight\n"
        "def make(given, device):\n"
        "    wide = torch.randn(given['rows'], 512, device=device)\n"
        "    return {'x': wide[:, :256], 'weight': torch.ones(256)}\n"
    )
    write_problem(
        workloads=[workload(2, inputs={name: {"type": "custom"} for name in inputs})],
        inputs=inputs,
        outputs={"scaled": inputs["x"]},
        reference=reference,
        custom_inputs_entrypoint="make",
    )
    path = write("problem/k.py", reference.replace("* weight", "* weight[0]"))
    _, result = pk_json("check", path, "--no-bench", "--case", "all")
    assert (codes(result), result["official"]) == (["wrong-values"], "pass")
    assert "fills `weight` with one value" in finding(result, "wrong-values")["message"]


def test_an_update_in_place_may_not_be_left_to_the_reference():
    reference = "def run(x, factor):\n    x[x[:, 0].argmax(), :9] = 9\n    return x\n"
    write_problem(
        "problem", [workload(8)], reference=reference, outputs={"y": DEFINITION["inputs"]["x"]}
    )
    path = write("problem/k.py", "def run(x, factor):\n    return x\n")
    _, result = pk_json("check", path, "--no-bench", "--case", "all")
    assert (result["verdict"], result["official"]) == ("fail", "pass")
    assert "is `x` unchanged" in finding(result, "wrong-values")["message"]


def test_custom_and_stored_inputs_reach_the_solution():
    reference = DEFINITION["reference"] + (
        "def make(given, device):\n"
        "    import torch\n"
        "    return {'x': torch.ones(given['rows'], 2 * given['pairs']), 'factor': 5}\n"
    )
    stored = {"type": "safetensors", "path": "a.safetensors", "tensor_key": "x"}
    workloads = [
        workload(2, inputs={name: {"type": "custom"} for name in DEFINITION["inputs"]}),
        workload(1, inputs={"x": stored, "factor": {"type": "scalar", "value": 3}}),
    ]
    folder = write_problem(
        "problem", workloads, reference=reference, custom_inputs_entrypoint="make"
    )
    (folder / "a.safetensors").write_bytes(
        safetensors(x=("F32", [1, 256], struct.pack("f", 7) * 256))
    )
    text = PASSING + "    print('saw', x.is_cuda, x.unique().tolist(), factor)\n"
    _, result = pk_json("check", write("problem/k.py", text), "--no-bench")
    assert result["verdict"] == "pass"
    assert set(result["output"].splitlines()) == {"saw True [1.0] 5", "saw True [7.0] 3"}


@needs_triton
def test_a_fault_in_an_embedded_module_has_its_line_and_the_run_can_be_restored():
    write_problem(workloads=[workload(2)])
    sources = {
        "submission.py": CALLS_TRITON,
        "parts/kernel.py": TRITON.replace("x + at", "x + at + 1"),
    }
    _, result = pk_json("check", write_solution(sources))
    place = finding(result, "read-overrun") if not HAS["gpu"] else None
    assert result["verdict"] == "fail"
    assert not place or (place["file"], place["line"]) == (
        "problem/solution.json/parts/kernel.py",
        11,
    )
    assert pk("history", "restore", 1).returncode == 0
    restored = json.loads(Path("solution_run1.json").read_text())
    assert {each["path"]: each["content"] for each in restored["sources"]} == sources


@needs_triton
def test_a_search_drops_the_wrong_variant_of_an_embedded_source():
    write_problem(workloads=[workload(2)])
    path = write_solution({"k.py": CALLS_TRITON, "parts/kernel.py": TRITON})
    trials = json.loads(pk("tune", path, "--json", "--no-final").stdout)["trials"]
    assert [each["knobs"] for each in trials if each["status"] == "wrong"] == [{"BLOCK": 128}]


@pytest.mark.nvcc
def test_a_cpp_solution_builds_with_its_flags_and_a_fault_has_its_headers_line():
    def checked(past):
        sources = {
            "main.cpp": MODULE,
            "kernel.cu": f'#include "include/scale.cuh"\n{LAUNCH} {{\n'
            "  scale<<<rows, 256>>>(x, factor, scaled, sums);\n}\n",
            "include/scale.cuh": KERNEL,
            "include/launch.h": LAUNCH + ";\n",
        }
        spec = {"languages": ["cuda_cpp"], "target_hardware": ["B200", "LOCAL"]}
        options = {"cuda_cflags": [f"-DPAST={past}"], "ld_flags": []}
        return pk_json("check", write_solution(sources, compile_options=options, **spec))[1]

    write_problem(workloads=[workload(2)])
    assert checked("0")["verdict"] == "pass"
    error = finding(checked("nothing"), "compile-error")
    assert (error["file"], error["line"]) == ("problem/solution.json/include/scale.cuh", 5)


@pytest.mark.parametrize(
    "lang",
    [
        pytest.param("triton", marks=needs_triton),
        pytest.param("cuda", marks=[pytest.mark.nvcc, pytest.mark.long]),
    ],
)
def test_a_starter_passes(lang):
    pk("problems", "add", write_problem(workloads=[workload(2)]))
    file = json.loads(pk("new", NAME, "--lang", lang, "--json").stdout)["files"][0]
    result = pk_json("check", file, "--case", "all")[1]
    assert result["verdict"] == "pass"
    bindings = [each for each in result["builds"] if each["source"].endswith(".cpp")]
    assert [each["shortcuts"] for each in bindings] == [["slim-headers"]] * (lang == "cuda")


def test_a_packed_solution_is_the_same_version_and_only_an_unedited_one_is_replaced():
    pk("problems", "add", write_problem())
    assert pk("new", NAME, "-o", "k.py").returncode == 0
    assert "for SOL-ExecBench" in pk("pack", "k.py", "--no-check").stdout
    packed = json.loads(Path("k_packed.json").read_text())
    assert packed["definition"] == DEFINITION["name"]
    assert packed["sources"] == [{"path": "k.py", "content": Path("k.py").read_text()}]
    assert packed["spec"]["destination_passing_style"] is False
    plain, as_json = (
        pk_json("check", name, "--no-bench", "--case", "rows: 3")[1]
        for name in ("k.py", "k_packed.json")
    )
    assert (plain["verdict"], plain["source_sha256"]) == ("pass", as_json["source_sha256"])
    assert (
        pk("pack", "k.py", "--no-check", "--format", "sol-execbench", "--gpu", "h100").returncode
        == 0
    )
    assert json.loads(Path("k_packed.json").read_text())["spec"]["target_hardware"] == ["LOCAL"]
    write("k_packed.json", json.dumps(packed | {"author": "me"}))
    assert "already exists" in pk("pack", "k.py", "--no-check").stderr
    assert "Use --format sol-execbench" in pk("pack", "k.py", "--format", "popcorn").stderr
    assert "only on its site" in pk("submit", "k.py").stderr


@pytest.mark.gpu
@pytest.mark.finds("uneven-launches")
def test_the_clock_takes_the_median_span_and_refuses_changing_launches():
    write_problem(workloads=[workload(8)])
    (timed,) = pk_json("check", write("problem/k.py", PASSING))[1]["benchmarks"]
    assert (len(timed["samples_us"]), timed["mean_us"]) == (50, timed["median_us"])
    uneven = "calls = []\n" + PASSING + "    calls.append(x.sin() if len(calls) % 2 else 0)\n"
    assert codes(pk_json("check", write("problem/k.py", uneven))[1]) == ["uneven-launches"]
