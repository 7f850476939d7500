"""Each form of an instruction, bit for bit against an H100, and arithmetic against exact models."""

import json
import subprocess

import pytest

from popcorn_kit.base.cuda.toolchain import find_tool
from tests.support import ptx_forms
from tests.support.emulating import DEVICES, OnGpu
from tests.support.h100_answers import FAMILIES, FILE, answers, form_results


def differences(form, rows, results, expected):
    """The first few rows on which `results` differ from what PTX defines."""
    assert sum(each is not None for each in expected) > len(rows) / 5, form.text
    wrong = [
        f"{form.text} of {list(map(hex, row))} gives {got:#x}, not {want:#x}"
        for row, want, got in zip(rows, expected, results.tolist(), strict=True)
        if want is not None and (want - got) % (1 << ptx_forms.width(form.result))
    ]
    return wrong[:2]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("device", DEVICES)
def test_results_have_the_bits_of_an_h100(device, family):
    if device is OnGpu and not OnGpu.is_hopper():
        pytest.skip("needs an H100")
    if family in ptx_forms.FAMILIES:  # these also say which operands go wrong
        assert [line for each in form_results(device, family) for line in differences(*each)] == []
    assert answers(device, family) == json.loads(FILE.read_text())[family]


@pytest.mark.nvcc
@pytest.mark.parametrize("family", ptx_forms.FAMILIES)
def test_the_forms_are_legal_ptx(family, tmp_path):
    (tmp_path / "forms.ptx").write_text(ptx_forms.module_of(ptx_forms.FAMILIES[family]()))
    command = [find_tool("ptxas"), "-arch=sm_90", "-O0", "forms.ptx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
