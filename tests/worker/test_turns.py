"""A worker's turns, on a pretend GPU of 80 bytes."""

import threading
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from popcorn_kit.base.device_queue import Ticket, occupants
from popcorn_kit.model import protocol as p
from popcorn_kit.worker import turns

QUEUE = Path("queue")
CHECK = p.InTurn(p.Release(), "shared", "mine")


@pytest.fixture
def gpu(monkeypatch):
    state = SimpleNamespace(live=0, cached=0, failures=0, is_capturing=False, events=[])
    device = SimpleNamespace(
        environment=lambda: SimpleNamespace(uuid="", memory_bytes=80),
        reserved_bytes=lambda: state.live + state.cached,
        others_bytes=lambda: 0,
        failed_allocations=lambda: state.failures,
        release_memory=lambda: setattr(state, "cached", 0),
        finish_queued_work=lambda: not state.is_capturing,
    )
    monkeypatch.setattr(turns, "device", device)
    monkeypatch.setattr(turns, "queue_folder", lambda uuid: QUEUE)
    state.turns = turns.Turns()
    state.turns.notify = state.events.append
    return state


def test_a_timing_can_run_during_a_build_and_the_call_goes_on_only_after_it(gpu):
    def let_it_finish(event):
        if isinstance(event, p.Waiting) and event.ahead == ("timing",):
            timing.close()

    gpu.turns.notify = let_it_finish
    with gpu.turns.taking(CHECK):
        timing = Ticket(QUEUE, True, "timing")
        assert timing.wait(0)
        with gpu.turns.stepping_aside(), gpu.turns.stepping_aside():
            assert not timing.wait(0)
        assert occupants(QUEUE) == ["mine"]
    assert not occupants(QUEUE)


def test_the_turn_is_kept_in_a_timing_a_capture_a_thread_or_with_much_memory(gpu):
    seen, build = [], gpu.turns.aside(lambda: seen.append(occupants(QUEUE)))
    with gpu.turns.taking(p.InTurn(p.Release(), "alone", "mine", may_step_aside=False)):
        build()
    with gpu.turns.taking(CHECK):
        (thread := threading.Thread(target=build)).start()
        thread.join()
        for gpu.live, gpu.is_capturing in ((11, False), (0, True), (10, False)):
            build()
    assert seen == [["mine"]] * 4 + [[]]


@pytest.mark.parametrize(("live", "is_hoarding"), [(10, False), (11, True)])
def test_memory_goes_back_only_when_another_run_waits(gpu, live, is_hoarding):
    with gpu.turns.taking(CHECK):
        gpu.live, gpu.cached = live, 50
    assert (gpu.cached, gpu.events) == (50, [])
    with gpu.turns.taking(CHECK):
        other, gpu.failures = Ticket(QUEUE, False, "other"), 1
        assert other.wait(0)  # with so much memory, even a small case runs alone
    with closing(other):
        assert (gpu.cached, gpu.events) == (0, [p.Crowding(True, 0, True, is_hoarding)])


def test_optional_work_gives_up_on_a_busy_gpu_since_its_wait_counts_against_a_timeout(
    gpu, monkeypatch
):
    monkeypatch.setattr(turns, "_BACKGROUND_SECONDS", 0)
    with gpu.turns.in_background("warming up"):
        assert occupants(QUEUE) == ["warming up"]
    with closing(Ticket(QUEUE, True, "timing")):
        with pytest.raises(TimeoutError), gpu.turns.in_background("warming up"):
            pass
        assert occupants(QUEUE) == ["timing"]


def test_a_build_that_outlasts_the_import_leaves_later_turns_alone(gpu):
    with ExitStack() as build:
        with gpu.turns.taking(p.InTurn(p.Release(), "shared", "import")):
            build.enter_context(gpu.turns.stepping_aside())
        with gpu.turns.taking(CHECK):
            gpu.turns.aside(lambda: None)()
            assert occupants(QUEUE) == ["mine"]
            with gpu.turns.stepping_aside():
                build.close()
                assert not occupants(QUEUE)
            assert occupants(QUEUE) == ["mine"]
