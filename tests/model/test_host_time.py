"""A file's own time, on samples that an H200 gave beside different loads on its host."""

import json
import statistics
from itertools import combinations, product
from pathlib import Path

import pytest

from popcorn_kit.model.host_time import (
    HeldSample,
    HostLog,
    HostSample,
    OwnTime,
    Samples,
    on_one_host,
)

# By file and load: each sample's time, call and pace. "plain" launches a kernel of 7.7 µs, "py30"
# and "py100" first run that many µs of Python, "mid" synchronizes, and "many" launches ten.
RECORDED = json.loads((Path(__file__).parents[1] / "data/h200_samples.json").read_text())
FILL_US = 55  # what is left of it when the start event is queued


def runs(file):
    for run in RECORDED[file].values():
        host = tuple(HostSample(call, pace, call > FILL_US) for _, call, pace in run["samples"])
        held = tuple(HeldSample(*each) for each in run["held"])
        yield Samples(tuple(us for us, *_ in run["samples"]), HostLog(host, held))


@pytest.mark.parametrize("file", RECORDED)
def test_one_file_has_one_time_under_any_load(file):
    scores = [statistics.fmean(run.times_us) for run in runs(file)]
    assert max(scores) > 1.5 * min(scores)
    for a, b in combinations(runs(file), 2):
        a_us, b_us = on_one_host([a.mean(), b.mean()])
        assert a_us == pytest.approx(b_us, rel=0.03)


@pytest.mark.parametrize("file", ["py30", "py100", "mid", "many"])
def test_a_files_own_python_counts_under_any_load(file):
    for plain, other in product(runs("plain"), runs(file)):
        plain_us, other_us = on_one_host([plain.mean(), other.mean()])
        assert (plain_us < 8.2, other_us > 1.3 * plain_us) == (True, True)


def test_a_slow_sample_is_the_hosts_only_as_far_as_the_host_was_late():
    host = [HostSample(40, 14, False)] * 3 + [HostSample(70, 14, True)] * 2
    samples = Samples((10, 10, 90, 30, 500), HostLog(tuple(host)))
    assert samples.waits_us() == (0, 0, 0, 20, 70)


def test_a_long_kernel_that_synchronizes_keeps_its_loss_on_a_slower_host():
    def own(us, pace):
        host = tuple(HostSample(us, pace + n, True) for n in range(5))
        times = tuple(us + 5.0 * n for n in range(5))
        return Samples(times, HostLog(host, (HeldSample(us, True),))).mean()

    before_us, after_us = on_one_host([own(5000, 14), own(5500, 28)])
    assert after_us / before_us > 1.05


def test_a_time_without_figures_differs_only_from_what_no_wait_can_explain():
    waiting = OwnTime(8, 0, wait_us=20, call_us=80, pace_us=14)
    pairs = [on_one_host([OwnTime(us, 0), waiting]) for us in (6, 20, 40)]
    assert pairs == [[6, 8], [20, 20], [40, 28]]
