from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from popcorn_kit.base.shared_slot import SharedSlot


@given(st.lists(st.binary(max_size=200), max_size=4))
def test_a_reader_sees_the_latest_message_alone(messages):
    reader, writer = SharedSlot.create(Path("slot")), SharedSlot(Path("slot"))
    assert reader.read() == b""
    for message in messages:
        writer.write(message)
        assert reader.read() == message


def test_a_message_that_is_half_written_is_not_read():
    slot = SharedSlot.create(path := Path("slot"))
    slot.write(b"the first message")
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(b"first"))
        file.write(b"other")
    assert slot.read() == b""
