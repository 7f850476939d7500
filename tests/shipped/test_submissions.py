"""The kernels in submissions/, as far as they can be tested without a GPU."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from popcorn_kit.base.cuda.toolchain import find_tool
from popcorn_kit.source.submission import read_submission
from popcorn_kit.tune import survey
from tests.support.kit import ROOT, codes, pk, pk_json, write
from tests.support.lasting_cache import remembered_from_nvcc

pytestmark = pytest.mark.nvcc
TARGETS = {"A100": 80, "L4": 89, "H100": 90, "B200": 100}


@pytest.mark.parametrize(
    ("problem", "gpu"),
    [
        *(("histogram_v2", "H100"), ("grayscale", "L4"), ("maxpool3d", "A100"), ("conv1d", "B200")),
        *(("vectoradd_v2", "B200"), ("vectorsum_v2", "L4"), ("prefixsum_v2", "A100")),
        *(("sort_v2", "H100"), ("matmul_v2", "H100"), ("conv2d_v2", "L4")),
    ],
)
def test_a_tuned_kernel_passes_and_builds_for_every_gpu_without_spills(problem, gpu, limit_work):
    limit_work(5e7)  # so that every scored case is sampled, and raises no false alarm there
    tuned = Path(shutil.copytree(ROOT / "submissions" / problem, problem), "tuned.py")
    write(tuned, tuned.read_text().replace("gpu H100", f"gpu {gpu}"))
    status, result = pk_json("check", tuned, "--device", "cpu")
    assert (status, result["verdict"], result["findings"]) == (3, "partial", [])
    scored = result["coverage"]["scored"]
    assert (scored["sampled"] > 0, scored["not_run"]) == (True, 0)
    assert (result["environment"]["emulated_gpu"], result["score_us"]) == (gpu, None)
    built = {
        (kernel["target"].rstrip("a"), kernel["spill_bytes"]) for kernel in result["resources"]
    }
    assert built == {(f"sm_{TARGETS[gpu]}", 0)}

    others = set(TARGETS.values()) - {TARGETS[gpu]}
    targets = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in sorted(others)]
    build = [find_tool("nvcc"), "-O3", "-fatbin", "-Xptxas=-v", *targets, tuned.with_suffix(".cu")]
    said = remembered_from_nvcc(
        lambda: subprocess.run(build, capture_output=True, text=True, check=True).stderr,
        list(map(str, build)),
        [path.read_text() for path in sorted(tuned.parent.rglob("*.cu*"))],
    )
    assert set(map(int, re.findall(r"for 'sm_(\d+)'", said))) == others
    allowed = 16 if problem == "conv2d_v2" else 0  # it takes every register, for its inner loop
    assert max(map(int, re.findall(r"(\d+) bytes spill", said))) <= allowed


@pytest.mark.parametrize(
    ("gpu", "case"), [("L4", "m=144,n=272,k=80"), ("H100", "m=17168,n=16,k=16,fill=signs")]
)
def test_the_general_product_and_hoppers_second_wave_of_tiles(gpu, case):
    tuned = Path(shutil.copytree(ROOT / "submissions/matmul_v2", "matmul_v2"), "tuned.py")
    write(tuned, tuned.read_text().replace("gpu H100", f"gpu {gpu}"))
    status, result = pk_json("diff", tuned, "--case", case, "--device", "cpu")
    assert (status, codes(result)) == (0, [])


def test_the_scans_workers_go_round_their_rings():
    tuned = Path(shutil.copytree(ROOT / "submissions/prefixsum_v2", "prefixsum_v2"), "tuned.py")
    source = tuned.with_suffix(".cu")
    assert "multiprocessors - 1" in source.read_text()
    write(source, source.read_text().replace("multiprocessors - 1", "7"))  # a ring fills sooner
    case = "--case", "size=460003,fill=positive"
    status, result = pk_json("diff", tuned, *case, "--device", "cpu")
    assert (status, codes(result)) == (0, [])


def test_every_declared_knob_can_be_tuned():
    for tuned in ROOT.glob("submissions/*/tuned.py"):
        texts = read_submission(tuned).sources.values()
        if declared := sum(len(re.findall("%(?:CHOICE|RANGE)%", text)) for text in texts):
            assert len(survey(tuned).space.knobs) == declared


@pytest.mark.parametrize(
    ("name", "checks"), [("conv1d/study", True), ("grayscale/transform", False)]
)
def test_a_tunable_example_packs_for_another_gpu(name, checks):
    pack = "pack", ROOT / f"submissions/{name}.py", "--gpu", "A100", "-o", "k.py"
    if not checks:  # pack's own check starts a new Python, and one example shows that it works
        assert pk(*pack, "--no-check").returncode == 0
    status, result = pk_json(*(pack if checks else ("check", "k.py")), "--device", "cpu")
    assert (status, codes(result), result["resources"][0]["target"]) == (3, [], "sm_80")
    assert "%CHOICE%" in Path("k.py").read_text()
