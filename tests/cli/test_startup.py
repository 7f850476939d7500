"""What the command line imports."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("command", [[], ["check"], ["compare"], ["profile"]])
def test_help_does_not_import_torch(command):
    program = [sys.executable, "-X", "importtime", "-m", "popcorn_kit", *command, "--help"]
    imports = subprocess.run(program, capture_output=True, text=True, check=True).stderr.split()
    assert "typer" in imports
    assert not {"torch", "numpy", "matplotlib"} & set(imports)


def test_the_command_never_imports_torch():
    program = (
        "import sys, popcorn_kit.cli, popcorn_kit.pack, popcorn_kit.bench, popcorn_kit.diff, "
        "popcorn_kit.render.problems; sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
