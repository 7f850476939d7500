"""The starters and the Triton examples pass as they are."""

from pathlib import Path

import pytest

from popcorn_kit.source.problem import built_in_problems
from tests.support.kit import HAS, ROOT, codes, pk, pk_json, write
from tests.support.problems import SCALE, small_problem, with_small_cases

NAMES = [problem.name for problem in built_in_problems()]
needs_triton = pytest.mark.skipif(not HAS["triton"], reason="needs triton")
LANGUAGES = [
    "torch",
    pytest.param("triton", marks=needs_triton),
    pytest.param("cuda", marks=pytest.mark.nvcc),
]


def check(path, name):
    """Without a GPU the larger tests take most of the time. The edge cases all stay."""
    if HAS["gpu"]:
        return pk_json("check", path, "--no-bench")
    folder = small_problem() if name == "histogram_v2" else with_small_cases(name)
    return pk_json("check", path, "--no-bench", "--problem", folder)


@pytest.mark.parametrize("lang", LANGUAGES)
@pytest.mark.parametrize("problem", NAMES)
def test_a_starter_passes_as_generated(problem, lang):
    assert pk("new", problem, "--lang", lang).returncode == 0
    status, result = check(f"{problem}_{lang}.py", problem)
    assert (status, codes(result)) == (0, [])


@needs_triton
@pytest.mark.parametrize(
    "problem", sorted(p.parent.name for p in ROOT.glob("submissions/*/triton_example.py"))
)
def test_a_triton_example_passes(problem):
    status, result = check(ROOT / "submissions" / problem / "triton_example.py", problem)
    assert (status, codes(result)) == (0, [])


def test_new_overwrites_neither_file_unasked():
    write("k.cu", "mine")
    arguments = "new", "grayscale_v2", "--lang", "cuda", "-o", "k.py", "--gpu", "b200"
    assert pk(*arguments).returncode == 2
    assert (Path("k.cu").read_text(), Path("k.py").exists()) == ("mine", False)
    assert pk(*arguments, "--force").returncode == 0
    assert (
        Path("k.py")
        .read_text()
        .startswith("#!POPCORN leaderboard grayscale_v2\n#!POPCORN gpu B200\n")
    )


@pytest.mark.parametrize("lang", LANGUAGES)
def test_a_starter_is_made_from_the_reference(lang):
    done = pk("new", SCALE, "--lang", lang, "-o", "k.py")
    text = Path("k.py").read_text()
    assert "--problem" in done.stdout
    assert "def _shift" in text and "generate_input" not in text
    status, result = pk_json("diff", "k.py", "--problem", SCALE)
    assert (status, codes(result)) == (0, [])
