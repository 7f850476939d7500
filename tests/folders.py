"""The tests' own problems in upstream's format."""

import shutil
from pathlib import Path

import yaml
from support import ROOT

PACKS, SITES = ROOT / "tests" / "packs", ROOT / "tests" / "sites"
SCALE, BASIS = PACKS / "toys" / "scale_py", PACKS / "toys" / "basis_py"
RIGHT_SCALE = """
    import torch

    def custom_kernel(data):
        x, settings, out = data
        return torch.mul(x, settings["weight"], out=out).add_(settings["has_bias"])
"""


def changed(folder="plain/echo", **changes):
    """A copy in the working folder, with other values in its task.yml."""
    shutil.copytree(PACKS, "packs", dirs_exist_ok=True)
    task = Path("packs", folder, "task.yml")
    task.write_text(yaml.safe_dump(yaml.safe_load(task.read_text()) | changes, sort_keys=False))
    return task.parent
