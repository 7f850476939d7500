"""What the command line imports."""

import subprocess
import sys

HELP = """
import sys
from popcorn_kit.cli import app

for command in ([], ["check"], ["compare"], ["profile"]):
    app([*command, "--help"], standalone_mode=False)
print(*sys.modules)
"""


def test_help_does_not_import_torch():
    imports = subprocess.check_output([sys.executable, "-c", HELP], text=True).splitlines()[-1]
    assert "typer" in imports.split()
    assert not {"torch", "numpy", "matplotlib"} & set(imports.split())


def test_the_command_never_imports_torch():
    program = (
        "import sys, popcorn_kit.cli, popcorn_kit.pack, popcorn_kit.bench, popcorn_kit.diff, "
        "popcorn_kit.render.problems; sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
