"""A failure needs evidence against the submission."""

import os
import resource
from pathlib import Path

import pytest

from popcorn_kit.base.cuda.toolchain import find_tool
from popcorn_kit.emulator import native
from popcorn_kit.engine.explain import external_faults
from popcorn_kit.engine.explain.builds import compile_errors
from popcorn_kit.model import protocol as p
from tests.support.fake_host import returning
from tests.support.kit import HEADER, HISTOGRAM, codes, finding, pk, pk_json, write
from tests.support.problems import changed

ONE_CASE = "--device", "cpu", "--no-bench", "--case", "size=5120"
BUILD = """
from torch.utils.cpp_extension import load_inline
load_inline("a", "int unused;", no_implicit_headers=True, is_python_module=False)
"""


def check(text):
    return pk_json("check", write("k.py", text, HEADER), *ONE_CASE)


def program(path, script):
    (path := write(path, f"#!/bin/sh\n{script}\n")).chmod(0o755)
    return str(path.absolute())


@pytest.mark.parametrize(
    ("statement", "code"),
    [
        ("os.kill(os.getpid(), 9)", "machine-error"),
        ("os.kill(os.getpid(), 15)", "machine-error"),
        ("raise OSError(24, 'Too many open files')", "machine-error"),
        ("os.mkdir('.')", "exception"),
        ("import torch; torch.cuda.set_device()", "exception"),
        ("raise RuntimeError('CUDA error: uncorrectable ECC error encountered')", "machine-error"),
        pytest.param(
            "sys.modules['popcorn_kit.worker.emulation'].GPU.budget = None; data[0] + 1",
            "kit-error",
            marks=pytest.mark.finds("kit-error"),
        ),
        ("os.abort()", "crash"),
        ("raise RuntimeError('mine')", "exception"),
    ],
)
def test_a_breakdown_fails_a_file_only_if_it_is_the_files(statement, code):
    status, result = check(f"import os, sys\ndef custom_kernel(data):\n    {statement}\n")
    verdict = "not-run" if code.endswith("-error") else "fail"
    assert (result["verdict"], result["official"], codes(result)) == (verdict, verdict, [code])
    assert status == (3 if verdict == "not-run" else 1)


@pytest.mark.parametrize(
    "compiling",
    ["kill -9 $$", "echo '/usr/include/stdio.h:1:1: error: this machine is broken'; exit 1"],
    ids=["killed", "unforeseen"],
)
def test_a_compiler_that_cannot_build_anything_fails_no_file(monkeypatch, compiling):
    script = f'case " $* " in *" -c "*) {compiling};; esac\nexec c++ "$@"'
    monkeypatch.setenv("CXX", program("bin/c++-of-mine", script))
    status, result = check(BUILD + HISTOGRAM)
    assert (status, result["official"], codes(result)) == (3, "not-run", ["machine-error"])


@pytest.mark.parametrize(
    ("log", "is_evidence"),
    [
        ("c++: fatal error: Killed signal terminated program cc1plus", False),
        ("nvcc error   : 'cicc' died due to signal 9 (Kill signal)", False),
        ("FAILED: cuda.o\nKilled\nninja: build stopped: subcommand failed.", False),
        ("sh: 1: cicc: not found", False),
        ("ptxas error   : Entry function 'k' uses too much shared data", True),
        ("nvcc fatal   : Unknown option '--fast'", True),
        ('cuda.cu(3): error: identifier "Killed" is undefined', True),
    ],
)
def test_only_a_diagnostic_is_evidence_against_the_code(log, is_evidence):
    assert (external_faults.of_build(log) is None) == is_evidence


@pytest.mark.parametrize(("control", "verdict"), [(None, "fail"), ("unknown error", "not-run")])
def test_a_crash_that_the_control_shares_is_the_machines(host, control, verdict):
    host.control_fault = control and p.Fault(("RuntimeError",), control, by_submission=True)
    _, result = pk_json("check", write("k.py", returning("'crash'"), HEADER))
    assert (result["verdict"], result["official"]) == (verdict, verdict)


def test_a_wrong_signature_is_the_files_mistake():
    assert codes(check("def custom_kernel(x, out): pass")[1]) == ["exception"]


def test_a_plain_mistake_needs_no_control(host):
    assert pk("check", write("k.py", returning("undefined"), HEADER)).returncode == 1
    assert len(host.workers) == 1


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[: len(data) // 2]])
def test_a_damaged_library_of_the_emulator_is_built_again(tmp_path, monkeypatch, damage):
    monkeypatch.setattr(native, "_folder", lambda: tmp_path)
    monkeypatch.setattr(native, "_intact", set())
    native._build("int answer = 7;", ["core"])
    library = (tmp_path / "core").resolve()
    library.write_bytes(damage(library.read_bytes()))
    native._intact.clear()
    assert not native._is_built("core")
    native._build("int answer = 7;", ["core"])
    native._intact.clear()
    assert native._is_built("core")


@pytest.mark.nvcc
def test_device_properties_with_an_nvcc_that_is_a_wrapper(monkeypatch):
    wrapper = Path(program("wrapped/bin/nvcc", f'exec "{find_tool("nvcc")}" "$@"'))
    monkeypatch.setenv("PATH", str(wrapper.parent), prepend=os.pathsep)
    for name in ("CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)
    pk("new", "histogram_v2", "--lang", "cuda", "-o", "k.py")
    asking = """cudaDeviceProp p;
  cudaGetDeviceProperties(&p, 0);
  if (!(p.persistingL2CacheMaxSize && p.memoryPoolsSupported && p.managedMemory)) return "unset";
  cudaMemsetAsync("""
    write("k.cu", Path("k.cu").read_text().replace("cudaMemsetAsync(", asking))
    status, result = pk_json("check", "k.py", *ONE_CASE)
    assert (status, codes(result)) == (0, [])


def test_a_missing_header_comes_with_its_package():
    log = "cuda.cu:2:10: fatal error: cusolverDn.h: No such file or directory"
    (found,) = compile_errors(log, None, None, nvcc="12.8.93")
    assert (found.effect, "apt install libcusolver-dev-12-8" in found.message) == ("not-run", True)


@pytest.mark.parametrize("statement", ["import cuda.tile as ct", "from cuda import tile"])
def test_a_missing_part_of_a_namespace_comes_with_its_own_package(statement):
    _, result = check(f"import sys\nsys.modules['cuda.tile'] = None\n{statement}\n{HISTOGRAM}")
    assert "pip install 'cuda-tile'" in finding(result, "missing-dependency")["message"]


def test_an_unknown_problem_points_to_upstreams():
    assert "reference-kernels" in pk("new", "cholesky").stderr


def test_too_little_address_space_is_named():
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (600 << 20,) * 2)

    done = pk("check", write("k.py", HISTOGRAM, HEADER), *ONE_CASE, preexec_fn=limit)
    assert (done.returncode, "`ulimit -v` allows 600 MiB" in done.stderr) == (2, True)


def test_a_verbose_exact_build_still_shows_the_files_error(warm_exact):
    build = BUILD.replace("int unused;", "int a = nope;").replace("False)", "False, verbose=True)")
    _, result = pk_json("check", write("k.py", build + HISTOGRAM, HEADER), *ONE_CASE, "--exact")
    assert (result["verdict"], finding(result, "compile-error")["line"]) == ("fail", 4)


def test_a_source_that_does_not_exist_is_the_files_mistake():
    status, result = check(
        "from torch.utils.cpp_extension import load\nload('m', [str(7) + '.cpp'])"
    )
    assert (status, "kit-error" in codes(result)) == (1, False)


@pytest.mark.parametrize(
    "ending",
    [
        "os.kill(os.getpid(), 9)",
        "multiprocessing.get_context('spawn').Pool(1).apply(os.system, ['sleep 1; kill -9 $PPID'])",
    ],
    ids=["the evaluator", "its pool's worker"],
)
@pytest.mark.finds("machine-error")
def test_a_killed_process_of_an_evaluator_fails_no_file(ending):
    source = f"import multiprocessing, os\ndef nanoseconds(mode, n):\n    {ending}\n"
    _, result = pk_json("check", write("k.py", source), "--problem", changed(), "--timeout", 5)
    assert (result["verdict"], codes(result)) == ("not-run", ["machine-error"])


def test_a_launchs_error_that_surfaces_in_the_kits_own_code_is_the_files():
    frame = p.Frame("/site/popcorn_kit/worker/device.py", 1, "synchronize", "_synchronize()")
    fault = p.Fault(("AcceleratorError", "RuntimeError"), "CUDA error", True, (frame,))
    assert external_faults.of_exception(fault, "", is_own=False) is None
