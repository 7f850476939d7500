"""The Python API, as docs/api.md teaches it."""

import doctest
import inspect
import re
import shutil
import subprocess
import sys
from importlib import import_module

import pytest

from popcorn_kit.bench import bench
from popcorn_kit.check import check
from popcorn_kit.compare import compare
from popcorn_kit.diff import diff
from popcorn_kit.options import Options
from popcorn_kit.pack import pack
from popcorn_kit.profile import profile
from popcorn_kit.tune import Plan, tune
from tests.support.fake_host import returning
from tests.support.kit import HEADER, HISTOGRAM, ROOT, pk_json, write
from tests.support.problems import small_problem

PAGE = (ROOT / "docs/api.md").read_text()
(SESSION,) = re.findall(r"(?s)```pycon\n(.*?)```", PAGE)
SIGNATURES, SUBMITTING = re.findall(r"(?s)```python\n(.*?)```", PAGE)


def test_a_path_may_be_a_string(host):
    write("k.py", "COST = 9  # %CHOICE% COST cost 5,9\n" + returning("COST"), HEADER)
    assert check("k.py").score_us == bench("k.py").score_us == 9
    assert diff("k.py").verdict == "pass"
    assert compare("k.py", "k.py", rounds=3).speedup.value == 1
    assert profile("k.py", folder="out").files == {"trace": "out/k.trace.json"}
    assert tune("k.py", plan=Plan(rounds=3)).tuning.best.knobs == {"COST": 5}
    assert pack("k.py", "packed.py").output.name == "packed.py"


@pytest.mark.parametrize("function", [diff, pack])
def test_options_in_the_wrong_place_are_named(function):
    with pytest.raises(TypeError, match="options="):
        function("k.py", Options())


@pytest.mark.parametrize("line", SIGNATURES.splitlines(), ids=lambda line: line.partition("(")[0])
def test_a_documented_signature_is_real_and_its_result_is_exported(line):
    call, _, returned = line.partition(" -> ")
    name, scope = call.partition("(")[0], {}
    exec(f"def {call}: pass", scope)
    module = import_module(f"popcorn_kit.{name.partition('_')[0]}")
    documented, real = (
        [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]
        for function in (scope[name], getattr(module, name))
    )
    optional = {"observe", "context"} - {each[0] for each in documented}
    assert documented == [each for each in real if each[0] not in optional]
    assert {name, returned} - {"list[Path]"} <= set(module.__all__)


def test_the_first_example_prints_what_the_page_shows():
    shutil.copy(ROOT / "tests/data/kernels/wrong/drops_tail.py", ".")
    example = doctest.DocTestParser().get_doctest(SESSION, {}, "api.md", None, 0)
    assert doctest.DocTestRunner().run(example) == (0, 3)


def test_the_example_of_submitting_runs(host, server, capsys):
    write("k.py", returning(), HEADER)
    exec(SUBMITTING, {})
    assert capsys.readouterr().out.startswith("pass ")


def test_a_type_checker_follows_the_examples(cache):
    pytest.importorskip("mypy")
    wrong = "check('k.py').no_such_field"
    write("examples.py", f"{doctest.script_from_examples(SESSION)}\n{SUBMITTING}\n{wrong}\n")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "examples.py"]
    command.append(f"--cache-dir={cache.mkdir('mypy')}")
    (error, _) = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    assert '"Result" has no attribute "no_such_field"' in error


def test_a_task_file_may_import_the_servers_utils_and_the_kit():
    problem = small_problem(edge_cases={})
    imports = "from utils import make_match_reference\nfrom popcorn_kit.errors import KitError\n"
    write(problem / "task.py", imports + (problem / "task.py").read_text())
    status, result = pk_json("diff", write("k.py", HISTOGRAM, HEADER), "--problem", problem)
    assert (status, result["findings"]) == (0, [])
