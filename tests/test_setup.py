"""The ways of getting the kit running."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import HAS, HEADER, ROOT, write


def make_check(file):
    command = [
        "make",
        "-C",
        ROOT,
        "check",
        "ARGS=",
        f"FILE={Path(file).absolute()}",
        f"PYTHON={sys.executable}",
    ]
    return subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, "PIP_NO_INDEX": "1"}
    )


@pytest.mark.nvcc
def test_make_check_fails_only_if_something_failed():
    failing = make_check(write("it's $(wrong) `too`.py", "def custom_kernel(", HEADER))
    assert failing.returncode != 0
    assert "syntax-error" in failing.stdout
    tuned = make_check(ROOT / "submissions/histogram_v2/tuned.py")
    assert tuned.returncode == 0
    assert ("verdict  pass" if HAS["gpu"] else "verdict  not-run") in tuned.stdout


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
    for arguments in (["new", "maxpool3d"], ["check", "maxpool3d_torch.py", "--no-bench"]):
        assert subprocess.run([sys.executable, "-m", "popcorn_kit", *arguments]).returncode == 0
