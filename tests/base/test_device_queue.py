"""Turns on a device come in order of arrival, and a run that dies leaves the queue."""

import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from popcorn_kit.base.device_queue import Ticket, occupants, queue_folder
from popcorn_kit.errors import KitError
from tests.support.kit import pk

QUEUE = Path("queue")


def test_checks_go_together_but_none_overtakes_a_timing():
    names = "check 1", "check 2", "timing 1", "check 3", "check 4", "timing 2"
    tickets = {name: Ticket(QUEUE, name.startswith("timing"), name) for name in names}

    def served():
        return [name for name, ticket in tickets.items() if not ticket.wait(0)]

    assert tickets["check 3"].wait(0.01) == ("timing 1",)
    assert tickets["timing 2"].wait(0) == names[:-1]
    for leaving, then in (
        ("check 2", ["check 1"]),
        ("check 1", ["timing 1"]),
        ("timing 1", ["check 3", "check 4"]),
        ("check 3", ["check 4"]),
        ("check 4", ["timing 2"]),
        ("timing 2", []),
    ):
        tickets.pop(leaving).close()
        assert served() == then
    assert not list(QUEUE.iterdir())


def test_a_killed_run_leaves_the_queue():
    code = "from popcorn_kit.base.device_queue import *; "
    code += "Ticket(Path('queue'), True, 'x'); print(); input()"
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = stack.enter_context(subprocess.Popen([sys.executable, "-uc", code], **pipes))
        holder.stdout.readline()
        ticket = stack.enter_context(closing(Ticket(QUEUE, False, "next")))
        assert (ticket.wait(0), occupants(QUEUE)) == (("x",), ["x", "next"])
        holder.kill()
        assert (ticket.wait(60), occupants(QUEUE)) == ((), ["next"])


def test_pk_agents_shows_the_queue():
    folder = queue_folder("some-gpu")
    with closing(Ticket(folder, True, "timing a.py")), closing(Ticket(folder, False, "b\x1b[2J")):
        shown = pk("agents").stdout
    assert "queue for some-gpu  timing a.py; b" in shown and "\x1b" not in shown


def test_all_users_can_join_but_a_link_is_refused():
    Ticket(QUEUE, True, "").close()
    assert QUEUE.stat().st_mode & 0o777 == 0o777
    Path("link").symlink_to(QUEUE)
    with pytest.raises(KitError, match="Remove it"):
        Ticket(Path("link"), True, "")


def test_a_queue_that_cannot_be_joined_is_named_with_the_remedy():
    (QUEUE / "0-alone").mkdir(parents=True)
    with pytest.raises(KitError, match=r"Cannot use queue, .* Remove it"):
        Ticket(QUEUE, True, "")
