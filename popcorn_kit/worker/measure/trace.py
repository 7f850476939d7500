"""Calls under a profiler: which kernels they launch, when, and on which stream."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from torch.autograd import profiler

from popcorn_kit.base.cuda.source_text import short_name
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.protocol import Observation, Symptom
from popcorn_kit.model.result import Launch, Span
from popcorn_kit.worker import device
from popcorn_kit.worker.pytrees import Data
from popcorn_kit.worker.reference.declared import Reference
from popcorn_kit.worker.submission import LoadedSubmission

_MARKER = "spin_kernel"  # what torch.cuda._sleep launches
# Several milliseconds, so that the host has queued the whole call before the opening marker ends.
_HOLD_CYCLES = 10_000_000
_CUDA = torch._C._autograd.DeviceType.CUDA
_SLACK_NS = 500
_TIMELINE_CALLS, _TIMELINE_SECONDS, _TIMELINE_CLEARS = 21, 1, 2


def trace(reference: Reference, submission: LoadedSubmission, spec: Spec) -> Observation:
    """List a call's launches, and find work on other streams that the timer would miss.

    Marker kernels on the timed stream stand where the start and end events would.
    """
    data = _warmed_up(reference, submission, spec)
    with _profiler() as profile, submission.blamed():
        torch.cuda._sleep(1)  # a profile's first launch is slow on the host
        torch.cuda._sleep(_HOLD_CYCLES)
        result = submission.kernel(data)
        torch.cuda._sleep(1)
        device.synchronize()
        del result
    events = _gpu_events(profile)
    markers = list(filter(_is_marker, events))
    if len(markers) < 3:
        message = "The profiler sees no GPU activity, so launches and streams were not checked."
        return Observation((Symptom("check-skipped", message),))
    opening, closing = markers[1], markers[-1]
    work = events[events.index(opening) + 1 : events.index(closing)]
    symptoms = (
        () if reference.has_profilers_clock else _side_stream_symptoms(work, opening, closing)
    )
    return Observation(symptoms, launches=_launches(work))


class CallRecorder:
    """Marks off calls in a profile. Once that has ended, `calls` has each one's GPU events."""

    def __init__(self) -> None:
        self.calls: list[list[Any]] = []

    def start_call(self) -> None:
        torch.cuda._sleep(1)

    end_call = start_call


@contextmanager
def launches_by_call() -> Iterator[CallRecorder]:
    recorder = CallRecorder()
    with _profiler() as profile:
        yield recorder
    events = _gpu_events(profile)
    marks = [index for index, event in enumerate(events) if _is_marker(event)]
    recorder.calls = [events[a + 1 : b] for a, b in zip(marks[::2], marks[1::2], strict=False)]


def timeline(reference: Reference, submission: LoadedSubmission, spec: Spec) -> Observation:
    """Profile calls as the server times them. Each one's time 0 is where the clock starts."""
    data = _warmed_up(reference, submission, spec)
    deadline = device.seconds() + _TIMELINE_SECONDS
    with _profiler() as profile, submission.blamed():
        for call in range(_TIMELINE_CALLS):
            torch.cuda._sleep(1)
            device.synchronize()
            # The profiler slows launches. A longer fill lets the host get as far ahead as usual.
            for _ in range(_TIMELINE_CLEARS):
                device.clear_l2()
            submission.kernel(data)
            device.synchronize()
            if call >= 2 and device.seconds() > deadline:
                break
    events = _gpu_events(profile)
    calls = [list(run) for is_marker, run in groupby(events, _is_marker) if not is_marker]
    file = Path("trace.json")
    profile.export_chrome_trace(str(file))
    timelines = tuple(_spans(each, reference.has_profilers_clock) for each in calls)
    return Observation(timelines=timelines, trace=file.read_text(errors="replace"))


def counted_call(reference: Reference, submission: LoadedSubmission, spec: Spec) -> Observation:
    """Make one call between the marks at which Nsight Compute starts and stops counting."""
    data = _warmed_up(reference, submission, spec)
    with submission.blamed(), torch.cuda.profiler.profile():
        submission.kernel(data)
        device.synchronize()
    return Observation()


def _warmed_up(reference: Reference, submission: LoadedSubmission, spec: Spec) -> Data:
    """Return an input after one call, so builds, autotuning and graph capture go unprofiled."""
    submission.announce(spec)
    data = reference.generate(spec)
    submission.call(data)
    return data


def _profiler() -> Any:
    return profiler.profile(use_device="cuda", use_kineto=True, use_cpu=False)


def _gpu_events(profile: Any) -> list[Any]:
    """The profile's GPU events, in the order in which the host launched them."""
    events = (each for each in profile.kineto_results.events() if each.device_type() == _CUDA)
    return sorted(events, key=lambda event: (event.correlation_id(), event.start_ns()))


def _is_marker(event: Any) -> bool:
    return _MARKER in event.name()


def _spans(events: list[Any], starts_with_work: bool) -> tuple[Span, ...]:
    origin = events[:_TIMELINE_CLEARS][-1].end_ns()
    if starts_with_work:
        origin = min((each.start_ns() for each in events[_TIMELINE_CLEARS:]), default=origin)
    return tuple(
        Span(short_name(each.name()), (each.start_ns() - origin) / 1e3, each.duration_ns() / 1e3)
        for each in sorted(events[_TIMELINE_CLEARS:], key=lambda event: event.start_ns())
    )


def _side_stream_symptoms(work: list[Any], opening: Any, closing: Any) -> tuple[Symptom, ...]:
    """A symptom for the first event on another stream that runs outside the two markers."""
    for event in work:
        if event.device_resource_id() == closing.device_resource_id():
            continue
        if event.end_ns() > closing.start_ns() + _SLACK_NS:
            when = "is still running on another CUDA stream when the call returns"
        elif event.start_ns() < opening.end_ns() - _SLACK_NS:
            when = "starts on another CUDA stream without waiting for the default one"
        else:
            continue
        message = (
            f"{short_name(event.name())} {when}, so the timer misses it. Use the default stream."
        )
        return (Symptom("side-stream", message),)
    return ()


def _launches(work: list[Any]) -> tuple[Launch, ...]:
    durations = defaultdict(list)
    for event in work:
        durations[short_name(event.name())].append(event.duration_ns() / 1e3)
    return tuple(Launch(name, len(times), sum(times)) for name, times in durations.items())
