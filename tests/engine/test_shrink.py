"""Shrinking a failing case."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from popcorn_kit.engine.plans.shrink import shrink


def shrunk(spec, steps, fails):
    def trial(spec):
        yield from ()
        return fails(spec)

    with pytest.raises(StopIteration) as end:
        next(shrink(spec, steps, trial))
    return end.value.value


@given(st.integers(1, 100_000))
def test_shrinking_finds_a_threshold_exactly(count):
    def fails(spec):
        return spec["size"] >= count * 16

    assert shrunk({"size": 1_600_000}, {"size": 16}, fails) == {"size": count * 16}


def test_shrinking_finds_a_tail_and_lowers_every_axis():
    def fails(spec):
        return spec["w"] % 4 == 3 and spec["h"] > 2

    assert shrunk({"w": 127, "h": 64, "k": 5}, {"w": 1, "h": 1}, fails) == {"w": 3, "h": 3, "k": 5}
