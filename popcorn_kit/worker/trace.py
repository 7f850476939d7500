"""Which kernels a call launches, and whether they stay between the timer's two events."""

from collections import defaultdict
from typing import Any

import torch
from torch.autograd import profiler

from popcorn_kit.protocol import Observation, Symptom
from popcorn_kit.records import Launch
from popcorn_kit.specs import Spec
from popcorn_kit.worker import device
from popcorn_kit.worker.candidate import Candidate
from popcorn_kit.worker.oracle import Oracle

_MARKER = "spin_kernel"
# Several milliseconds: the host has queued the whole call before the opening marker ends.
_HOLD_CYCLES = 10_000_000
_SLACK_NS = 500


def trace(oracle: Oracle, candidate: Candidate, spec: Spec) -> Observation:
    """Markers on the timed stream stand where the start and end events would."""
    candidate.announce(spec)
    data = oracle.generate(spec)
    candidate.call(data)  # builds, autotuning and graph capture stay out of the trace
    with (
        profiler.profile(use_device="cuda", use_kineto=True, use_cpu=False) as profile,
        candidate.blamed(),
    ):
        torch.cuda._sleep(1)  # a profile's first launch is slow on the host
        torch.cuda._sleep(_HOLD_CYCLES)
        result = candidate.kernel(data)
        torch.cuda._sleep(1)
        device.synchronize()
        del result
    events = [
        event for event in profile.kineto_results.events() if event.device_type().name == "CUDA"
    ]
    events.sort(key=lambda event: event.correlation_id())
    markers = [event for event in events if _MARKER in event.name()]
    if len(markers) < 3:
        message = "The profiler sees no GPU activity, so launches and streams were not checked."
        return Observation((Symptom("check-skipped", message),))
    opening, closing = markers[1], markers[-1]
    work = events[events.index(opening) + 1 : events.index(closing)]
    return Observation(_escapes(work, opening, closing), launches=_launches(work))


def _escapes(work: list[Any], opening: Any, closing: Any) -> tuple[Symptom, ...]:
    for event in work:
        if event.device_resource_id() == closing.device_resource_id():
            continue
        if event.end_ns() > closing.start_ns() + _SLACK_NS:
            when = "is still running on another CUDA stream when the call returns"
        elif event.start_ns() < opening.end_ns() - _SLACK_NS:
            when = "starts on another CUDA stream without waiting for the default one"
        else:
            continue
        message = f"{_short(event.name())} {when}, so the timer misses it. Use the default stream."
        return (Symptom("side-stream", message),)
    return ()


def _launches(work: list[Any]) -> tuple[Launch, ...]:
    durations = defaultdict(list)
    for event in work:
        durations[_short(event.name())].append(event.duration_ns() / 1e3)
    return tuple(Launch(name, len(times), sum(times)) for name, times in durations.items())


def _short(name: str) -> str:
    name = name.replace("(anonymous namespace)::", "").removeprefix("void ")
    return name.partition("<")[0].partition("(")[0].strip() or name
