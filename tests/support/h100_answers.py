"""An H100's answers to the generated kernels, kept as digests so that CI can hold them.

After a change to those kernels, record them again on an H100: python -m tests.support.h100_answers
"""

import hashlib
import json
from functools import cache

import numpy as np

from tests.support import ptx_forms, ptx_programs
from tests.support.emulating import OnGpu, aligned
from tests.support.kit import ROOT

FILE = ROOT / "tests/data/emulator/h100_answers.json"
FAMILIES = [*ptx_forms.FAMILIES, *ptx_programs.FAMILIES]


@cache
def form_results(device, family):
    """For each form: its operands, the device's results, and what PTX defines or else None."""
    forms, outcomes = list(ptx_forms.FAMILIES[family]()), []
    gpu = device(ptx_forms.module_of(forms))
    for number, form in enumerate(forms):
        rows, results = ptx_forms.inputs(form), aligned(np.zeros(ptx_forms.THREADS, np.uint64))
        operands = aligned(np.frombuffer(ptx_forms.packed(rows), np.uint64))
        gpu.run(f"form_{number}", 1, len(rows), operands, results)
        outcomes.append((form, rows, results, [form.model(*row) for row in rows]))
    return outcomes


def _defined_results(device, family):
    if family in ptx_forms.FAMILIES:
        for form, _, results, expected in form_results(device, family):
            yield form.text, results[[each is not None for each in expected]]
        return
    programs = list(ptx_programs.FAMILIES[family]())
    gpu = device(ptx_programs.module_of(programs))
    for number, program in enumerate(programs):
        arguments = list(map(aligned, ptx_programs.arguments(program)))
        gpu.run(f"program_{number}", program.blocks, program.threads, *arguments)
        yield program.name, arguments[-1]


def answers(device, family):
    return {
        name: hashlib.sha256(results.tobytes()).hexdigest()[:16]
        for name, results in _defined_results(device, family)
    }


if __name__ == "__main__":
    recorded = {family: answers(OnGpu, family) for family in FAMILIES}
    FILE.write_text(json.dumps(recorded, indent=1) + "\n")
