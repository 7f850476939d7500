"""A timing starts on a core that nothing slows down."""

import os

import pytest

from popcorn_kit.base import linux


@pytest.mark.skipif(not linux.IS_LINUX, reason="needs Linux")
@pytest.mark.parametrize(("elsewhere", "chosen"), [(0.6, 1), (0.9, 0)])
def test_a_thread_moves_only_to_a_clearly_quicker_core_and_stays_free(
    monkeypatch, elsewhere, chosen
):
    masks, tried = [], []
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(os, "sched_setaffinity", lambda _, mask: masks.append(mask))
    monkeypatch.setattr(linux, "_memory_node", lambda core: [])
    monkeypatch.setattr(
        linux, "_loop_seconds", lambda core: tried.append(core) or (1, elsewhere)[len(tried) - 1]
    )
    linux.move_to_a_quick_core()
    assert masks == [{tried[chosen]}, {0, 1}]
