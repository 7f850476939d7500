"""The server builds some files ahead of time, and those for sm_90a on an H100."""

import pytest

from popcorn_kit.model.protocol import Load
from popcorn_kit.worker.compile import prebuild
from tests.support.kit import HEADER, HISTOGRAM, codes, pk_json, write

# Enough of torch for a file's import, which then takes no time.
TORCH = "CUDA_HOME = None\ndef load_inline(name, extra_ldflags=None, is_python_module=True): ...\n"
IMPORT = "from torch.utils.cpp_extension import load_inline\n"


def is_prebuilt(text, sm=90, is_for_board=True):
    write("stage/torch/__init__.py", "")
    write("stage/torch/utils/cpp_extension.py", TORCH)
    file = write("stage/submission.py", IMPORT + text).absolute()
    return bool(prebuild.server_variables(Load(sm, "quick", True, is_for_board=is_for_board), file))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("run = load_inline('a').run", True),
        ("def get(): return load_inline('a', [])\nget()", True),
        ("def custom_kernel(data): load_inline('a')", False),
        ("load_inline('a', is_python_module=False)", False),
        ("flags = ['-lcuda']\nload_inline('a', extra_ldflags=flags)", False),
        ("load_inline('a')\nload_inline('b', is_python_module=False)", False),
        ("load_inline('a').warm_up()", False),
        ("load_inline('a')\nif __name__ == '__main__': raise SystemExit('no GPU')", False),
    ],
)
def test_a_file_is_prebuilt_if_it_builds_only_python_modules_and_needs_no_gpu(text, expected):
    assert is_prebuilt(text) == expected


def test_other_gpus_and_other_sites_keep_torchs_own_choice():
    assert not is_prebuilt("load_inline('a')", sm=100)
    assert not is_prebuilt("load_inline('a')", is_for_board=False)


def test_an_edit_of_the_cuda_text_needs_no_second_rehearsal(monkeypatch):
    assert is_prebuilt("load_inline('int a;\\n')")
    monkeypatch.delattr(prebuild, "_dry_run")
    assert is_prebuilt("load_inline('int b;\\n')")


BINDING = """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fence"};
PyMODINIT_FUNC PyInit_fence() { return PyModule_Create(&module); }"""
KERNEL = '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }'


@pytest.mark.nvcc
@pytest.mark.parametrize("is_module", [True, False])
def test_wgmma_needs_no_flag_only_where_the_server_prebuilds(is_module):
    options = f"no_implicit_headers=True, is_python_module={is_module}"
    text = f"{IMPORT}load_inline('fence', {BINDING!r}, {KERNEL!r}, {options})\n{HISTOGRAM}"
    _, result = pk_json("diff", write("k.py", text, HEADER), "--case", "size=16")
    assert result["builds"] or not is_module
    assert ("compile-error" in codes(result)) != is_module
