"""The messages between the kit and its agent."""

from hypothesis import given
from hypothesis import strategies as st

from popcorn_kit.targets.remote import wire


@given(st.lists(st.text()), st.binary(), st.integers(1, 9))
def test_messages_arrive_whole_after_any_junk_and_in_any_pieces(texts, junk, size):
    calls = [wire.Call("id", "put", (text, None)) for text in texts]
    sent = junk + b"\n" + b"".join(map(wire.to_line, calls))
    pieces = (sent[at : at + size] for at in range(0, len(sent) + size, size))
    received = map(wire.from_line, wire.lines_of(pieces.__next__))
    assert [each for each in received if isinstance(each, wire.Call)] == calls
