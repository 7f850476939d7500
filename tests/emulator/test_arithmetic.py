"""Each form of an arithmetic instruction, bit for bit against an exact model of it."""

import subprocess

import numpy as np
import pytest

from popcorn_kit.base.cuda.toolchain import find_tool
from tests.support.emulating import DEVICES, aligned
from tests.support.ptx_forms import FAMILIES, THREADS, inputs, module_of, packed, width


def results_on(device, forms):
    gpu = device(module_of(forms))
    for number, form in enumerate(forms):
        results, rows = aligned(np.zeros(THREADS, np.uint64)), inputs(form)
        gpu.run(
            f"form_{number}", 1, THREADS, aligned(np.frombuffer(packed(rows), np.uint64)), results
        )
        yield form, rows, results.tolist()


def differences(form, rows, results):
    """The first few rows on which `results` differ from what PTX defines."""
    expected = [form.model(*row) for row in rows]
    assert sum(each is not None for each in expected) > THREADS / 5, form.text
    wrong = [
        f"{form.text} of {list(map(hex, row))} gives {got:#x}, not {want:#x}"
        for row, want, got in zip(rows, expected, results, strict=True)
        if want is not None and (want - got) % (1 << width(form.result))
    ]
    return wrong[:2]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("device", DEVICES)
def test_results_have_the_bits_that_ptx_defines(device, family):
    outcomes = results_on(device, list(FAMILIES[family]()))
    assert [line for outcome in outcomes for line in differences(*outcome)] == []


@pytest.mark.nvcc
@pytest.mark.parametrize("family", FAMILIES)
def test_the_forms_are_legal_ptx(family, tmp_path):
    (tmp_path / "forms.ptx").write_text(module_of(FAMILIES[family]()))
    command = [find_tool("ptxas"), "-arch=sm_90", "-O0", "forms.ptx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
