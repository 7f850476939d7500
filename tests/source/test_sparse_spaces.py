"""Large spaces of which the requirements leave few variants."""

from itertools import product
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from popcorn_kit.source.knobs import Template


def space_of(knobs, requirement):
    lines = [
        f"{name} = 1  # %RANGE% {name} {name.lower()} {span}:1" for name, span in knobs.items()
    ]
    return Template({Path("k.py"): "\n".join([*lines, f"# %REQUIRE% {requirement}\n"])}).space


def test_they_are_counted_exactly_and_all_found():
    knobs = dict.fromkeys("ABCDEF", "1:100") | {"FREE": "1:2"}
    space = space_of(knobs, "A + b + C + D + E + F <= 8")
    points = list(space.shuffled(seed=3))
    assert (space.count, space.is_count_exact, len(set(points))) == (56, True, 56)
    assert all(map(space.allows, points))


TERMS = st.recursive(
    st.sampled_from(["A", "B", "2", "0"]),
    lambda inner: st.builds("(-{} {} {})".format, inner, st.sampled_from("+-*%"), inner),
    max_leaves=4,
)


@given(TERMS, st.sampled_from(["<", "<=", ">", ">=", "==", "!="]), TERMS)
def test_no_region_with_an_allowed_point_is_ruled_out(left, relation, right):
    space = space_of({"A": "-2:1", "B": "1:3"}, f"{left} {relation} {right}")
    if any(map(space.allows, product(range(4), range(3)))):
        assert space.requirements[0].may_hold({"A": (-2, 1), "B": (1, 3)})
