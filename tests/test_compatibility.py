"""What commit 3a6323f offered keeps working. That commit wrote all of tests/data/release."""

import json
import subprocess
import sys

import pytest

from tests.support import surface
from tests.support.kit import HEADER, HISTOGRAM, ROOT, pk, pk_json, write
from tests.support.leaderboard import entry
from tests.support.problems import small_problem
from tests.support.results import restore_format_1

RELEASE = ROOT / "tests/data/release"
RELEASED = json.loads((RELEASE / "surface.json").read_text())


def missing(kind, present):
    return sorted(set(RELEASED[kind]) - set(present))


def test_every_command_and_flag_is_there_with_its_default():
    assert missing("flags", surface.flags()) == []


def test_the_python_api_has_its_paths_and_signatures():
    assert missing("signatures", surface.signatures(RELEASED["api"])) == []


def test_every_json_key_and_exit_code_is_there(server):
    server.ranking = [entry(1, 20, 7, 101)]
    restore_format_1()
    write("right.py", HISTOGRAM, HEADER)
    write("wrong.py", HISTOGRAM.rstrip() + " + 1\n", HEADER)
    write("knobs.py", f"N = 1  # %CHOICE% N n 1,2,3\nassert N != 3\n{HISTOGRAM}", HEADER)
    assert missing("json", surface.json_keys(pk, small_problem(edge_cases={}))) == []


PROGRAM = """
import sys
from pathlib import Path

import popcorn_kit.tune.plan
from popcorn_kit import catalog, history
from popcorn_kit.check import check
from popcorn_kit.options import Options
from popcorn_kit.records import Result

result = check(Path("k.py"), Options(device="cpu"))
history.record("check", result)
assert isinstance(result, Result) and popcorn_kit.tune.plan.Plan is popcorn_kit.tune.Plan
print(result.verdict, len(catalog.listing().problems), "torch" in sys.modules)
"""


def test_a_program_for_the_release_runs():
    write("k.py", "def custom_kernel(", HEADER)
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True) == "fail 10 False\n"


def test_an_unknown_module_under_a_released_path_is_an_import_error():
    with pytest.raises(ModuleNotFoundError):
        __import__("popcorn_kit.tune.absent")


def test_a_task_file_may_import_utils_and_the_kit():
    problem = small_problem(edge_cases={})
    imports = f"from utils import {', '.join(RELEASED['utils'])}\n"
    imports += "from popcorn_kit.errors import KitError\n"
    imports += "from popcorn_kit.specs import Spec, format_spec\n"
    write(problem / "task.py", imports + (problem / "task.py").read_text())
    status, result = pk_json("diff", write("k.py", HISTOGRAM, HEADER), "--problem", problem)
    assert (status, result["findings"]) == (0, [])
