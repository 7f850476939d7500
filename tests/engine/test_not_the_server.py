"""What this machine lacks, or has in another version, is never the submission's failure."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from popcorn_kit.engine.explain.builds import wrong_gpu
from popcorn_kit.engine.explain.versions import from_other_headers
from popcorn_kit.source import server
from tests.support.fake_host import returning
from tests.support.kit import HEADER, HISTOGRAM, codes, finding, pk, pk_json, write


def raising(error):
    return f"def custom_kernel(case):\n    raise {error}\n"


@pytest.mark.parametrize(
    ("package", "code", "words"),
    [
        ("cutlass", "missing-dependency", "pip install 'nvidia-cutlass-dsl==4.5.2'"),
        ("helion", "missing-dependency", "pip install 'helion"),
    ],
)
def test_a_missing_package_comes_with_its_command(package, code, words):
    hidden = f"import sys\nsys.modules['{package}'] = None\nimport {package}\n"
    status, result = pk_json("check", write("k.py", hidden + HISTOGRAM, HEADER))
    assert (status, words in finding(result, code)["message"]) == (3, True)


@pytest.mark.parametrize("text", ["raise AttributeError('no such name in torch')", "def f(:"])
def test_a_package_that_cannot_be_imported_here_is_named(text, monkeypatch):
    folder = write("site/helion/__init__.py", text).parent.parent.absolute()
    monkeypatch.setenv("SITE", str(folder))
    opening = "import os, sys\nsys.path.insert(0, os.environ['SITE'])\nimport helion.language\n"
    status, result = pk_json("check", write("k.py", opening + HISTOGRAM, HEADER))
    assert (status, result["official"]) == (3, "not-run")
    assert "`helion` cannot be imported" in finding(result, "missing-dependency")["message"]


def test_a_name_that_a_package_lacks_is_the_files_mistake():
    _, result = pk_json("check", write("k.py", f"from json import absent\n{HISTOGRAM}", HEADER))
    assert (result["verdict"], codes(result)) == ("fail", ["exception"])


@pytest.mark.parametrize(("gpu", "verdict"), [("B200", "not-run"), ("H100", "fail")])
def test_ptx_that_this_gpu_cannot_load(host, gpu, verdict):
    text = raising("RuntimeError('cuModuleLoadData failed with 218')")
    _, result = pk_json("check", write("k.py", text, HEADER.replace("H100", gpu)))
    assert (result["verdict"], codes(result)) == (verdict, ["wrong-gpu"])


@pytest.mark.parametrize(
    ("built", "effects"),
    [("sm_100", ["not-run"]), ("sm_80", ["fail"]), ("sm_90", ["not-run", "warn"])],
)
def test_a_build_explains_the_drivers_refusal_only_if_it_cannot_run_here(
    host, monkeypatch, built, effects
):
    builds = [SimpleNamespace(targets=(built,))]
    monkeypatch.setattr(
        "popcorn_kit.engine.verdict.wrong_gpu", lambda _, *rest: wrong_gpu(builds, *rest)
    )
    text = raising("RuntimeError('no kernel image is available')")
    _, result = pk_json("check", write("k.py", text, HEADER.replace("H100", "B200")))
    assert (result["verdict"], codes(result)) == (effects[0], ["wrong-gpu"] * len(effects))


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="this Python reads it")
@pytest.mark.parametrize("line", ['L = f"{SIZES["a"]}"', "type Size = int"])
def test_syntax_newer_than_this_python_is_not_run_and_can_still_be_packed(line):
    file = write("k.py", f"{line}\n{returning()}")
    status, result = pk_json("check", file, "--problem", "histogram_v2")
    assert (status, codes(result)) == (3, ["missing-dependency"])
    pack = "pack", file, "--problem", "histogram_v2"
    assert (pk(*pack).returncode, Path("k_packed.py").exists()) == (3, False)
    assert pk(*pack, "--no-check").returncode == 3
    assert Path("k_packed.py").read_text().startswith(f"{HEADER}{line}\n{returning()}")


@pytest.mark.parametrize(
    ("card_gib", "others_gib", "error", "verdict"),
    [
        (80, 1, "CUDA out of memory. Tried to allocate 9.00 GiB", "fail"),
        (80, 70, "CUDA out of memory. Tried to allocate 9.00 GiB", "not-run"),
        (80, 79, "CUDA error: out of memory", "not-run"),
        (80, 79, "cudaMalloc failed: out of memory", "not-run"),
        (80, 79, "CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate", "not-run"),
        (8, 0, "CUDA out of memory. Tried to allocate 9.00 GiB", "not-run"),
        (8, 4, "CUDA out of memory. Tried to allocate 900.00 GiB", "fail"),
        (8, 4, "std::bad_alloc", "fail"),
    ],
)
def test_running_out_of_memory_is_a_failure_only_if_the_server_has_no_more(
    host, card_gib, others_gib, error, verdict
):
    host.memory_bytes, host.used_bytes = card_gib << 30, others_gib << 30
    _, result = pk_json("check", write("k.py", raising(f"RuntimeError({error!r})"), HEADER))
    assert (result["official"], codes(result)) == (verdict, ["out-of-memory"])


def test_a_number_in_the_files_own_error_is_no_driver_error(host):
    text = raising("RuntimeError('my cuda self-test failed: max error 218.5')")
    assert codes(pk_json("check", write("k.py", text, HEADER.replace("H100", "B200")))[1]) == [
        "exception"
    ]


def test_a_package_that_needs_one_which_the_server_lacks_too_is_a_failure():
    folder = write("site/helion/__init__.py", "import on_no_server").parent.parent.absolute()
    opening = f"import sys\nsys.path.insert(0, {str(folder)!r})\nimport helion\n"
    assert pk_json("check", write("k.py", opening + HISTOGRAM, HEADER))[0] == 1


def test_a_typo_in_an_f_string_is_wrong_in_any_python():
    _, result = pk_json("check", write("k.py", f'L = f"{{size"\n{returning()}', HEADER))
    assert (result["verdict"], codes(result)) == ("fail", ["syntax-error"])


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="this Python reads it")
def test_a_file_that_this_python_cannot_bundle_is_not_packed_without_its_parts():
    file = write("k.py", f"type Size = int\nS = open('k.cu').read()\n{returning()}", HEADER)
    assert (pk("pack", file, "--no-check").returncode, Path("k_packed.py").exists()) == (3, False)


@pytest.mark.parametrize(("torch", "verdict"), [("2.9.1", "not-run"), ("2.13.0", "fail")])
def test_only_an_older_release_can_lack_a_name_that_the_server_has(host, torch, verdict):
    host.torch = torch
    text = raising("AttributeError(\"module 'torch' has no attribute 'float4'\")")
    _, result = pk_json("check", write("k.py", text, HEADER))
    (found,) = result["findings"]
    assert (result["verdict"], result["official"]) == (verdict, verdict)
    assert ("pip install 'torch==2.12.0'" in found["message"]) == (verdict == "not-run")


def test_a_typo_is_wrong_in_any_release(monkeypatch):
    monkeypatch.setitem(server.RELEASES, "torch", "9.0.0")
    for name, verdict in (("zerros", "fail"), ("not_in_this_release", "not-run")):
        file = write("k.py", f"import torch\ntorch.{name}\n{HISTOGRAM}", HEADER)
        assert pk_json("check", file)[1]["verdict"] == verdict


@pytest.mark.parametrize(("triton", "verdict"), [("3.9.0", "not-run"), ("3.7.1", "fail")])
def test_a_decorator_that_another_triton_refuses(host, triton, verdict):
    host.triton = triton
    text = "exec(compile('raise ValueError(1)', '/lib/triton/runtime/autotuner.py', 'exec'))\n"
    _, result = pk_json("check", write("k.py", text + returning(), HEADER))
    assert (result["verdict"], result["official"]) == (verdict, verdict)


@pytest.mark.parametrize(
    ("triton", "file", "verdict"),
    [
        ("3.9.0", "/lib/triton/compiler/compiler.py", "not-run"),
        ("3.7.1", "/lib/triton/compiler/compiler.py", "fail"),
        ("3.9.0", "/lib/other.py", "fail"),
    ],
)
def test_a_feature_that_a_newer_triton_has_removed(host, triton, file, verdict):
    host.triton = triton
    error = "raise ValueError('Block pointers have been removed')"
    text = f"def custom_kernel(case):\n    exec(compile({error!r}, {file!r}, 'exec'))\n"
    _, result = pk_json("check", write("k.py", text, HEADER))
    assert (result["verdict"], result["official"]) == (verdict, verdict)


@pytest.mark.parametrize(
    ("torch", "releases", "remedy"),
    [
        ("2.14.1", server.RELEASES, "torch==2.12.0"),
        ("2.12.1", server.RELEASES, None),
        ("2.12.1", server.EXECBENCH_RELEASES, "torch==2.10.0"),
    ],
)
def test_flags_that_a_newer_torchs_headers_refuse(torch, releases, remedy):
    log = "/lib/torch/include/ATen/ATen.h:5:2: error: #error C++20 or later is required"
    client = SimpleNamespace(
        environment=SimpleNamespace(torch=torch),
        machine=SimpleNamespace(triton=None),
        problem=SimpleNamespace(releases=releases),
    )
    found = from_other_headers(log, client)
    assert (torch in found.message and remedy in found.message) if remedy else found is None
