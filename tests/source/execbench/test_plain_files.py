"""Which files make up a plain solution, and how solutions are found, compared and rewritten."""

import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from popcorn_kit.errors import KitError
from popcorn_kit.history.sources import diff_of
from popcorn_kit.init import init
from popcorn_kit.source.knobs import Template
from popcorn_kit.source.submission import find_submissions, read_submission
from popcorn_kit.source.submission.merge import Choice
from popcorn_kit.source.submission.merged_solution import merged_solution
from popcorn_kit.tune import survey, tune_per_case
from tests.support.execbench import (
    PASSING,
    RETURNING,
    solution,
    workload,
    write_problem,
    write_solution,
)
from tests.support.fake_host import returning
from tests.support.kit import pk, write

FOUR = "Tensor x, double factor, std::array<Tensor, 1> scaled, Tensor sums"
KNOB = "BLOCK = 1  # %CHOICE% BLOCK block 1,2\n"


def module(bound):
    return f'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{ m.def("run", {bound}); }}\n'


@pytest.fixture(autouse=True)
def problem():
    return write_problem()


@pytest.mark.parametrize(
    ("text", "passes_outputs"),
    [
        ("from utils.inner import fill as run", True),
        ("from utils import run", True),
        ("from utils import fill\nrun = torch.compile(fill)", True),
        ("from k import run", False),
        ("def run(x, factor, eps=1): pass", False),
    ],
)
def test_the_passing_style_follows_run_to_its_definition(text, passes_outputs):
    write("problem/utils/__init__.py", "from .inner import fill\nrun = fill\n")
    write("problem/utils/inner.py", PASSING.replace("run", "fill"))
    submission = read_submission(write("problem/k.py", text))
    assert submission.entry_point.passes_outputs == passes_outputs
    assert ("utils/inner.py" in submission.files) == ("utils" in text)


@pytest.mark.parametrize("stem", ["triton", "random", "_reference"])
def test_a_file_with_the_name_of_another_module_gets_its_own(stem):
    submission = read_submission(write(f"problem/{stem}.py", RETURNING))
    assert submission.entry_point.file == f"{stem}_solution.py"


def test_the_bound_function_gives_the_passing_style_of_cpp():
    def passes_outputs(code):
        return read_submission(write("problem/k.cu", code)).entry_point.passes_outputs

    write("problem/gemm.h", "struct Gemm { void run(int stream) {} };\n")
    write("problem/unrelated.cu", "").write_bytes(b"// caf\xe9")
    assert passes_outputs(f'#include "gemm.h"\nvoid run({FOUR}) {{}}\n' + module("&run"))
    assert passes_outputs(module(f"[]({FOUR}) {{}}"))
    assert not passes_outputs(module("[](Tensor x, double factor) { return x; }"))
    with pytest.raises(KitError, match='Cannot read the parameters of "run"'):
        passes_outputs(f"void run({FOUR}) {{}}\n" + module("&run").replace('"run"', '"forward"'))


def test_a_kernel_that_the_binding_never_calls_does_not_get_another_kernels_verdict():
    write("problem/old.cu", "// %CHOICE% N n 1,2\nvoid launch() { int n = N; }\n")
    main = write(
        "problem/main.cpp", f"void launch();\nvoid run({FOUR}) {{ launch(); }}\n" + module("&run")
    )
    for code in ("void launch_faster() {}\n", "DEFINE_LAUNCH(faster)\n"):
        with pytest.raises(KitError, match="calls none of that file's functions"):
            read_submission(write("problem/new.cu", code))
    assert [knob.name for knob in survey(main).space.knobs] == ["N"]


def test_a_problems_folder_offers_its_plain_files_unless_a_json_file_lists_them(problem):
    write("problem/reference.py", RETURNING)
    plain = [write("problem/k.cu", module("&run")), write("problem/k.py", PASSING)]
    packed = write_solution({"k.py": PASSING}, "problem/k_packed.json")
    assert find_submissions([problem]) == [*plain, packed]
    listing = write_solution({"k.py": None})
    assert find_submissions([problem]) == [packed, listing]


def test_tuning_in_place_changes_nothing_else_in_a_json_file():
    beside = write("problem/beside.py", KNOB.replace("BLOCK", "WARPS").replace("block", "warps"))
    content = solution({"k.py": f'# é "\n{KNOB}', "beside.py": None}) | {"notes": ["mine", None]}
    saved = "\ufeff" + json.dumps(content, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    (path := Path("problem/s.json")).write_bytes(saved.encode())
    submission = read_submission(path)
    edits = Template(submission.sources).variant({"BLOCK": "2", "WARPS": "2"})
    assert submission.rewritten(edits) == {
        path: saved.replace("BLOCK = 1", "BLOCK = 2"),
        beside: beside.read_text().replace("WARPS = 1", "WARPS = 2"),
    }


def test_a_merged_solution_gives_each_shape_to_its_variant_and_others_to_the_base(monkeypatch):
    text = "from . import shared\n" + KNOB + "def go(x, factor):\n    return BLOCK\n"
    sources = {"own/k-1.py": text, "own/shared.py": "1", "per_case.py": "1"}
    base = read_submission(write_solution(sources, entry_point="own/k-1.py::go"))
    two = Choice("two", text.replace("= 1", "= 2"), [{"data[0].shape": "(8,)"}])
    merged, saved = merged_solution(base, [two], ["data[0].shape"], Path("problem/m.json"))
    assert read_submission(write("problem/m.json", saved)).sha256 == merged.sha256
    for name, content in merged.files.items():
        write(f"staged/{name}", content)
    monkeypatch.syspath_prepend("staged")
    with patch.dict(sys.modules):
        run = runpy.run_path(f"staged/{merged.entry_point.file}")[merged.entry]
    assert [run(SimpleNamespace(shape=(rows,)), 3) for rows in (8, 3)] == [2, 1]


def test_knobs_outside_the_entry_points_file_are_refused_before_a_search_for_each_case():
    with pytest.raises(KitError, match="knobs are all in its entry point's file"):
        tune_per_case(write_solution({"k.py": PASSING, "knobs.py": KNOB}))


def test_a_diff_pairs_a_solutions_files_by_name_or_else_by_kind():
    old = read_submission(write("problem/k.py", PASSING)).kept_sources
    for name in ("k.py", "renamed.py"):
        new = read_submission(write_solution({name: PASSING + "# new\n"})).kept_sources
        assert f"--- k.py\told\n+++ {name}\tnew\n" in diff_of(old, new, "old", "new")


def test_the_sol_score_reaches_a_brief_answer_and_the_report_links_a_winner_to_its_base(host):
    write_problem(workloads=[workload(1024)])
    for path in Path("problem").iterdir():  # the fake host knows only this axis
        path.write_text(path.read_text().replace('"rows"', '"size"'))
    times = [{"axes": {"size": 1024}, "baseline_latency_ms": 0.02, "sol_ms": 0.01}]
    write("problem/bounds.json", json.dumps({"gpu_types": ["H100"], "workloads": times}))
    # The fake host runs a solution's bundle as any other.
    file = write("problem/k.py", KNOB + returning("30 - 10 * BLOCK") + "run = custom_kernel\n")
    (result,) = json.loads(pk("check", file, "--brief").stdout)["results"]
    assert result["sol"] == {"score": pytest.approx(0.5)}
    assert pk("tune", file, "--rounds", 3).returncode == pk("report").returncode == 0
    page = Path(".popcorn-kit/report.html").read_text()
    assert "<dt>SOL</dt><dd>0.500, the mean" in page
    assert "as fast as its base, <a" in page


def test_a_workspace_for_such_a_problem_has_its_rules_and_not_gpu_modes():
    init("space", "problem")
    text = Path("space/AGENTS.md").read_text()
    assert "Any stream may be used" in text
    assert not any(word in text for word in ("GPU MODE", "custom_kernel", "--mode benchmark"))
