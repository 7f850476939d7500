"""SOL-ExecBench's clock: the span of a call's work on the GPU, as the profiler records it."""

import statistics
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import torch

from popcorn_kit.model import stats
from popcorn_kit.model.protocol import Observation, Symptom, Time
from popcorn_kit.model.result import Reported
from popcorn_kit.worker import device
from popcorn_kit.worker.execbench.reference import DefinedReference
from popcorn_kit.worker.measure.trace import launches_by_call
from popcorn_kit.worker.pytrees import clone, memory_span
from popcorn_kit.worker.submission import LoadedSubmission
from popcorn_kit.worker.verify.probes import rejection
from popcorn_kit.worker.verify.rounds import extra_thread

_SHIFT_BYTES = 256  # from each timed call's tensors to the next one's
_BASELINE_WARM_UPS, _BASELINE_CALLS = 2, 5


def time_baseline(
    reference: DefinedReference, function: Callable[..., Any], arguments: tuple[Any, ...] = ()
) -> Observation:
    """By the same clock, but with fewer calls, since no score depends on it."""
    return _timed(function, arguments, (_BASELINE_WARM_UPS, _BASELINE_CALLS), reference.running)[0]


def time_solution(
    reference: DefinedReference, submission: LoadedSubmission, request: Time
) -> Observation:
    """Time the solution, and check its last call."""
    definition = reference.definition
    submission.announce(request.spec)
    data = reference.generate(request.spec)
    expected = reference.as_evaluated(clone(data, keeps_strides=True))
    function, passes_outputs = submission.function, submission.passes_outputs
    counts = definition.warm_ups, request.count or definition.iterations
    submission.call(clone(data, keeps_strides=True))  # a compiler may start its threads now
    threads = submission.threads.count()
    arguments = reference.arguments(data, passes_outputs)
    timed, last_arguments, returned = _timed(function, arguments, counts, submission.blamed)
    if submission.threads.count() > threads:
        return extra_thread()
    result = reference.result((*last_arguments, None), returned, passes_outputs)
    if (complaint := reference.verdict(data, result, expected).complaint) is None:
        return timed if timed.symptoms or request.count else _with_median(timed)
    note = "That was a timed call, whose tensors start at a multiple of only 256 bytes."
    wrong = rejection(reference, data, result, expected, complaint).symptoms
    return Observation(
        tuple(replace(s, message=f"{s.message} {note}", may_pass_on_server=True) for s in wrong)
    )


def _timed(
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    counts: tuple[int, int],
    running: Callable[[], AbstractContextManager[object]],
) -> tuple[Observation, tuple[Any, ...], Any]:
    """The samples after the warm-ups, and the last call's arguments and result.

    A sample lasts from the start of the call's first work on the GPU to the end of its last.
    """
    warm_ups, calls = counts
    copies = zip(*(_shifted_copies(each, warm_ups + calls) for each in arguments), strict=True)
    cache = torch.empty(2 * device.environment().l2_bytes, dtype=torch.int8, device=device.DEVICE)
    with running():
        for _ in range(warm_ups):
            given = next(copies, ())
            cache.zero_()
            function(*given)
        device.synchronize()
        with launches_by_call() as recorder:
            for _ in range(calls):
                given, returned = next(copies, ()), None  # the last result's memory is free again
                recorder.start_call()
                cache.zero_()
                returned = function(*given)
                device.synchronize()
                recorder.end_call()
    return _samples([events[1:] for events in recorder.calls], calls), given, returned


def _shifted_copies(argument: Any, count: int) -> Iterator[Any]:
    """Fresh copies of a tensor, each a little further into one buffer, with its strides."""
    if not isinstance(argument, torch.Tensor):
        yield from [argument] * count
        return
    step, source = _SHIFT_BYTES // argument.itemsize, memory_span(argument)
    pool = source.new_empty(len(source) + (count - 1) * step)
    for start in range(0, count * step, step):
        pool.narrow(0, start, len(source)).copy_(source)
        yield pool.as_strided(argument.shape, argument.stride(), start)


def _samples(calls: list[list[Any]], count: int) -> Observation:
    if len(calls) != count:
        message = "The profiler sees no GPU activity, and SOL-ExecBench's clock needs it."
        return Observation((Symptom("check-skipped", message),))
    kinds = [{event.name() for event in events} for events in calls]
    if not all(kinds):
        message = "A timed call does nothing on the GPU, and the evaluator refuses that."
    elif changing := set.union(*kinds) - set.intersection(*kinds):
        message = (
            f"Only some of the timed calls launch {min(changing)[:200]}, and the evaluator "
            "refuses that. Launch the same kernels on every call."
        )
    else:
        spans = (max(e.end_ns() for e in each) - min(e.start_ns() for e in each) for each in calls)
        return Observation(samples_us=tuple(span / 1e3 for span in spans))
    return Observation((Symptom("uneven-launches", message),))


def _with_median(timed: Observation) -> Observation:
    samples = timed.samples_us
    error = stats.standard_error(samples) if len(samples) > 1 else None
    figures = statistics.median(samples), len(samples), error, min(samples), max(samples)
    return replace(timed, reported=Reported(*figures, is_median=True))
