"""The ways of getting the kit running."""

import os
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.kit import HEADER, HISTOGRAM, ROOT, pk, write
from tests.support.problems import small_problem


def make_check(file, arguments=""):
    command = [
        "make",
        "-C",
        ROOT,
        "check",
        f"ARGS={arguments}",
        f"FILE={Path(file).absolute()}",
        f"PYTHON={sys.executable}",
    ]
    variables = {"PIP_NO_INDEX": "1", "POPCORN_KIT_HOME": str(Path("state").absolute())}
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


@pytest.mark.nvcc
def test_make_check_fails_only_if_something_failed():
    failing = make_check(write("it's $(wrong) `too`.py", "def custom_kernel(", HEADER))
    assert failing.returncode != 0
    assert "syntax-error" in failing.stdout
    tuned = make_check(ROOT / "submissions/histogram_v2/tuned.py", "--case size=5120")
    assert tuned.returncode == 0
    assert "verdict  pass" in tuned.stdout


def test_the_wheel_works_away_from_the_checkout(tmp_path, monkeypatch):
    pytest.importorskip("hatchling")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    others = [entry for entry in os.environ["PYTHONPATH"].split(os.pathsep) if entry != str(ROOT)]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path / "site"), *others]))
    for arguments in (["new", "histogram_v2", "-o", "k.py"], ["check", "k.py", "--no-bench"]):
        assert subprocess.run([sys.executable, "-m", "popcorn_kit", *arguments]).returncode == 0


@pytest.mark.parametrize("spaced", ["torch", "cache"])
def test_extensions_build_under_paths_with_spaces(spaced, workspace, monkeypatch):
    if spaced == "torch":
        Path("torch").symlink_to(Path(find_spec("torch").origin).parent)
        monkeypatch.setenv("PYTHONPATH", str(workspace), prepend=os.pathsep)
    elif " " in find_spec("torch").origin:
        pytest.skip("torch's alias needs a cache folder without spaces")
    else:
        monkeypatch.setenv("POPCORN_KIT_CACHE", str(workspace / "my cache"))
    source = (
        "from torch.utils.cpp_extension import load_inline\n"
        'load_inline("k", "int x;", no_implicit_headers=True, is_python_module=False)\n'
    )
    path = write("k.py", source + HISTOGRAM, HEADER)
    as_program = {"cwd": workspace} if spaced == "torch" else {}  # this one has found torch already
    done = pk("check", path, "--problem", small_problem(), "--no-bench", **as_program)
    assert done.returncode == 0, done.stdout


CONDA_PYTHON = Path(os.environ.get("POPCORN_TEST_CONDA", "/absent"), "bin/python")


@pytest.mark.skipif(not CONDA_PYTHON.exists(), reason="needs POPCORN_TEST_CONDA, as .ci/run sets")
def test_pack_works_on_conda_forges_python():
    packages = [entry for entry in sys.path if entry.endswith("-packages")]
    file = write("k.py", HISTOGRAM, HEADER)
    pack = "pack", file, "--problem", small_problem(edge_cases={}), "--device", "cpu"
    done = subprocess.run(
        [CONDA_PYTHON, "-m", "popcorn_kit", *pack],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *packages])},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "verdict  pass" in done.stdout) == (0, True), done.stderr
