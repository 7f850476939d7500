"""What a caller lends to a run through `RunContext`."""

from types import SimpleNamespace

import pytest

from popcorn_kit.check import RunContext, check
from tests.support.kit import HEADER, HISTOGRAM, write


@pytest.mark.parametrize(("gpu", "expected"), [(None, 1), ("H100", 0)])
def test_a_spare_worker_is_used_only_on_the_device_that_it_was_started_for(host, gpu, expected):
    taken = []

    def take():
        taken.append(host.start(None))
        return taken[-1]

    context = RunContext(spares=SimpleNamespace(device=None, take=take))
    check(write("k.py", HISTOGRAM, HEADER), bench=False, gpu=gpu, context=context)
    assert len(taken) == expected
