"""Case specs: reading, writing and completing them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from popcorn_kit.errors import KitError
from popcorn_kit.model.cases import format_spec, parse_spec, with_secret
from popcorn_kit.model.protocol import CallState, Observation, Symptom, decode, encode
from popcorn_kit.source.problem import find_problem

WORDS = st.text("abcxyz", min_size=1, max_size=6)
SPECS = st.dictionaries(WORDS, st.integers(-(2**62), 2**62) | WORDS)


@given(SPECS, st.text())
def test_specs_and_records_survive_being_written(spec, text):
    assert parse_spec(format_spec(spec)) == spec
    assert CallState.from_bytes(CallState(spec, False, 7).to_bytes()) == CallState(spec, False, 7)
    for record in (CallState(spec), Observation((Symptom("crash", text),), samples_us=(1.5, 2.0))):
        assert decode(encode(record)) == record


@given(st.text("sizeed:=;, -0129é\n"))
def test_any_case_text_gives_a_whole_case_or_a_message(text):
    problem = find_problem("grayscale")
    try:
        assert set(problem.case(text)) == {"size", "seed"}
    except KitError as error:
        assert str(error).endswith(".")


def test_a_partial_case_is_completed_from_the_official_one_that_it_matches():
    problem = find_problem("histogram_v2")
    assert problem.case("SIZE=100000") == {"size": 100000, "contention": 10, "seed": 1212}
    assert problem.case("size: 48") == {"size": 48, "contention": 10, "seed": 9991}
    assert problem.case("scored")["size"] == 10485760
    for text in ("size: big", "size: -16", "size: 999999999999", "width: 3", "size=1,size=2"):
        with pytest.raises(KitError):
            problem.case(text)


def test_a_secret_combines_with_the_seed_as_on_the_server():
    assert with_secret({"seed": 3}, 4) == {"seed": 31}
    assert with_secret({"seed": 9991}, 2**31 - 1)["seed"] < 2**62
