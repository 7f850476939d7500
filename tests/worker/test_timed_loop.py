"""An evaluator's timed loop under the kit's watch, on a simulated GPU."""

import statistics
from functools import partial
from types import ModuleType, SimpleNamespace

import pytest

from popcorn_kit.model.host_time import Samples
from popcorn_kit.model.stats import steady_error
from popcorn_kit.worker import device
from popcorn_kit.worker.evaluator.timed_loop import UnwatchableError, follow, times_by_events
from popcorn_kit.worker.host_watch import HostWatch

# The shape of linalg's loop: a batch between two events, and a stop at steady samples.
EVALUATOR = """
import torch

def benchmark(gpu, kernel, max_repeats, batch=2, skips=0):
    durations = []
    for i in range(max_repeats):
        gpu.synchronize()
        gpu.queue(60)
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(batch):
            kernel()
        end.record()
        gpu.synchronize()
        if i >= skips:
            durations.append(start.elapsed_time(end) * 1e6 / batch)
        if i > 1 + skips:
            stats = calculate_stats(durations)
            if stats.err / stats.mean < 0.001 or stats.mean * stats.runs > 30e9:
                break
    return calculate_stats(durations)
"""


class Gpu:
    """Two clocks in µs: the host's, and the time at which the GPU's queue will be empty."""

    def __init__(self):
        self.now = self.free_at = 1.0
        self.calls = 0

    def queue(self, us):
        self.now += 1
        self.free_at = max(self.free_at, self.now) + us
        return self.free_at

    def synchronize(self):
        self.now = max(self.now, self.free_at)


@pytest.fixture
def gpu(monkeypatch):
    gpu = Gpu()

    class Event:
        def __new__(cls, enable_timing):
            gpu.now += 1
            return super().__new__(cls)

        def record(self, stream=None):
            self.at = gpu.queue(0)

        def query(self):
            return self.at <= gpu.now

        def elapsed_time(self, end):
            return (end.at - self.at) / 1e3

    monkeypatch.setattr(device, "Event", Event)
    monkeypatch.setattr(device, "hold", gpu.queue)
    monkeypatch.setattr(device, "now_ns", lambda: gpu.now * 1e3)
    return gpu


def calculate_stats(durations):
    error = statistics.stdev(durations) / len(durations) ** 0.5
    return SimpleNamespace(runs=len(durations), mean=statistics.fmean(durations), err=error)


def take(gpu, python_us, kernel_us=8, cases=1, **options):
    def kernel():
        gpu.now += python_us(gpu.calls)
        gpu.calls += 1
        gpu.queue(kernel_us)

    module, watch = ModuleType("evaluator"), HostWatch(4, warms_up=True)
    vars(module)["calculate_stats"] = calculate_stats
    exec(EVALUATOR, vars(module))
    assert times_by_events(module.benchmark) and not times_by_events(calculate_stats)
    repeats = 10 + watch.most_added
    benchmark = partial(module.benchmark, gpu, kernel, repeats, **options)
    return follow(module, benchmark, 10, watch, steady_error(cases))


def test_the_boards_statistics_have_its_waits_and_none_of_the_held_samples(gpu):
    taken = take(gpu, lambda call: 256 if call % 4 == 2 else 0)
    times_us = tuple(each / 1e3 for each in taken.durations_ns)
    assert times_us == pytest.approx((108.5, 8) * 5, abs=0.6)
    assert (taken.stats.runs, taken.stats.mean) == (10, pytest.approx(58_250, rel=0.01))
    assert [(each.us, each.is_late) for each in taken.host.held] == [(pytest.approx(8), False)] * 4
    samples = Samples(times_us, taken.host)
    assert list(map(bool, samples.waits_us())) == [True, False] * 5
    assert samples.mean().kernel_us == pytest.approx(8)


def test_steady_held_samples_do_not_end_the_loop(gpu):
    taken = take(gpu, lambda _: 100)
    assert (taken.stats.runs, taken.stats.mean > 50_000, len(taken.host.held)) == (3, True, 4)


def test_a_long_call_gets_no_extra_sample(gpu):
    taken = take(gpu, lambda _: 0, kernel_us=1e6)
    assert (gpu.calls, taken.stats.runs, taken.host.held) == (6, 3, ())


@pytest.mark.parametrize(("cases", "runs"), [(1, 10), (4, 5), (100, 3)])
def test_a_case_needs_fewer_samples_if_the_score_averages_many(cases, runs, gpu):
    taken = take(gpu, lambda call: 52_000 if call % 4 < 2 else 54_000, cases=cases)
    assert taken.stats.runs == runs


def test_a_loop_that_drops_samples_cannot_be_watched(gpu):
    with pytest.raises(UnwatchableError):
        take(gpu, lambda _: 0, skips=1)
