"""Problems for the tests: toys in upstream's format, and the built-in ones with fewer cases."""

import shutil
from pathlib import Path

import yaml

from popcorn_kit.source.problem import find_problem
from tests.support.kit import ROOT

PACKS, SITES = ROOT / "tests/data/packs", ROOT / "tests/data/sites"
SCALE, BASIS = PACKS / "toys" / "scale_py", PACKS / "toys" / "basis_py"
WEIGHTS = PACKS / "toys" / "weights_py"
RIGHT_WEIGHTS = "def custom_kernel(data):\n    return data[0] * data[1]\n"
RIGHT_SCALE = """

    def custom_kernel(data):
        x, settings, out = data
        return out.copy_(x).mul_(settings["weight"]).add_(settings["has_bias"])
"""


def changed(folder="plain/echo", **changes):
    """A copy in the working folder, with other values in its task.yml."""
    shutil.copytree(PACKS, "packs", dirs_exist_ok=True)
    task = Path("packs", folder, "task.yml")
    task.write_text(yaml.safe_dump(yaml.safe_load(task.read_text()) | changes, sort_keys=False))
    return task.parent


def with_two_tests(name, **changes):
    """A copy of a built-in problem, as a folder for --problem."""
    folder = Path("problems", find_problem(name).location.name)
    shutil.copytree(ROOT / "problems", folder.parent)
    task = yaml.safe_load((folder / "task.yml").read_text())
    task["tests"] = task["tests"][:2]
    (folder / "task.yml").write_text(yaml.safe_dump(task | changes, sort_keys=False))
    return folder


def with_small_cases(name):
    """A copy of a built-in problem that has two tests, and the second as its only benchmark."""
    return with_two_tests(name, benchmarks=[dict(find_problem(name).tests[1])])


def small_problem(edge_cases=None, **changes):
    """histogram_v2 with small cases. Its own edge cases are half of a check's time."""
    benchmarks = [{"size": n, "contention": 10, "seed": 5} for n in (4096, 65536)]
    folder = with_two_tests("histogram_v2", **{"benchmarks": benchmarks} | changes)
    inputs = folder / "inputs.py"
    text = inputs.read_text().replace("= 10485760", "= 65536")
    if edge_cases is not None:
        text += f"\ndef edge_cases():\n    return {edge_cases!r}\n"
    inputs.write_text(text)
    return folder


def many_shapes(**changes):
    """A copy of the toy whose last scored case cannot run whole, with other values in task.yml."""
    task = Path(shutil.copytree(ROOT / "tests/data/many_shapes", "many_shapes"), "task.yml")
    task.write_text(yaml.safe_dump(yaml.safe_load(task.read_text()) | changes, sort_keys=False))
    return task.parent
