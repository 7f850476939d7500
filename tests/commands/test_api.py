"""The Python API's arguments."""

import pytest

from popcorn_kit.commands.bench import bench
from popcorn_kit.commands.check import check
from popcorn_kit.commands.compare import compare
from popcorn_kit.commands.diff import diff
from popcorn_kit.commands.pack import pack
from popcorn_kit.commands.profile import profile
from popcorn_kit.commands.tune import Plan, tune
from popcorn_kit.options import Options
from tests.support.fake_host import returning
from tests.support.kit import HEADER, write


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
