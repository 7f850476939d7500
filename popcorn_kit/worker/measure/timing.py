"""Taking samples: with the evaluator's own function, or else with the kit's timer.

The kit's timer follows the pmpp_v2 set, so it is the board's clock for the built-in problems.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from popcorn_kit.model import stats
from popcorn_kit.model.cases import with_seed_step
from popcorn_kit.model.protocol import Observation, Subject, Time
from popcorn_kit.worker import device
from popcorn_kit.worker.emulation.setup import on_the_host
from popcorn_kit.worker.evaluator.functions import (
    EvaluatorFunctions,
    EvaluatorUnusableError,
    Kernel,
)
from popcorn_kit.worker.evaluator.timed_loop import MIN_SAMPLES
from popcorn_kit.worker.execbench.reference import DefinedReference
from popcorn_kit.worker.host_watch import NEEDS_NO_WARM_UP_US, HostWatch
from popcorn_kit.worker.measure.spans import time_baseline, time_solution
from popcorn_kit.worker.pytrees import Data, clone, leaves
from popcorn_kit.worker.reference.declared import Reference
from popcorn_kit.worker.submission import LoadedSubmission, forget_compiled
from popcorn_kit.worker.verify.probes import judge_officially

_BASELINE_WARM_UPS = 3
# The length of a graph of calls, for the boards that time one. Their 200 ms take 4 s a case.
_RANKED_GRAPH_MS, _SHORT_GRAPH_MS = 20, 10


def take_samples(
    reference: Reference,
    submission: LoadedSubmission,
    evaluator: EvaluatorFunctions | None,
    request: Time,
) -> Observation:
    spec, subject = request.spec, request.subject
    if subject not in ("submission", "eager", "compile"):
        return _floor(reference, request)
    if subject == "submission" and request.count is None:
        forget_compiled()  # the server times in a process that has not seen the tests' shapes
    if subject == "compile" and not device.ON_GPU:  # on the emulated GPU it would run eagerly
        with (
            on_the_host(reference.generate(spec)) as data,
            warnings.catch_warnings(action="ignore"),
        ):
            return _unchecked(reference, partial(_baseline(reference, subject), data))
    baseline = None if subject == "submission" else _baseline(reference, subject)
    clock_note = None
    # A baseline's warnings would look like the submission's.
    with warnings.catch_warnings(action="ignore" if baseline else None):
        if isinstance(reference, DefinedReference) and device.ON_GPU:
            if baseline is None:
                return time_solution(reference, submission, request)
            inputs = reference.arguments(reference.generate(spec), passes_outputs=False)
            return time_baseline(reference, lambda *given: baseline((*given, None)), inputs)
        if baseline and request.count:
            call = partial(baseline, reference.generate(spec))
            with reference.running():
                samples = tuple(device.timed(call)[1] for _ in range(request.count))
            return Observation(samples_us=samples)
        try:
            if evaluator:
                return _by_evaluator(evaluator, request, baseline)
        except EvaluatorUnusableError as error:
            clock_note = str(error)
        if baseline:
            return _unchecked(reference, partial(baseline, reference.generate(spec)))
        return replace(_by_kit(reference, submission, request), clock_note=clock_note)


def _by_evaluator(
    evaluator: EvaluatorFunctions, request: Time, baseline: Kernel | None
) -> Observation:
    is_watched = not baseline and evaluator.can_be_watched()

    def sample(rule: stats.StopRule, is_checked: bool, graph_ms: int) -> Observation:
        return evaluator.sample(
            request.spec,
            baseline,
            partial(_watch, request.count) if is_watched else None,
            stats.steady_error(request.cases_averaged),
            recheck=is_checked,
            max_repeats=max(rule.max_samples, MIN_SAMPLES),
            max_time_ns=rule.max_summed_s * 1e9,
            rep_ms=graph_ms,
        )

    if baseline:
        return sample(stats.BASELINE, False, _SHORT_GRAPH_MS)
    if request.count:
        return sample(replace(stats.RANKED, max_samples=request.count), True, _SHORT_GRAPH_MS)
    if not is_watched:  # or else the held samples warm up
        warm_up = sample(stats.WARM_UP, True, 1)
        if warm_up.reported is None or warm_up.reported.mean_us > NEEDS_NO_WARM_UP_US:
            return warm_up
    return sample(stats.RANKED, True, _RANKED_GRAPH_MS)


def _watch(count: int | None) -> HostWatch:
    return HostWatch(stats.held_samples(count), warms_up=count is None)


def _by_kit(reference: Reference, submission: LoadedSubmission, request: Time) -> Observation:
    """Take checked samples, each on a new input. A ranked run starts with a discarded warm-up."""
    spec, count = request.spec, request.count
    if count:
        return _checked_samples(
            reference, submission, request, lambda samples: len(samples) >= count
        )
    submission.announce(spec)
    data = reference.generate(spec)
    private_data = clone(data)
    observation = judge_officially(reference, private_data, submission.call(data))
    if observation.symptoms:
        return observation
    _collect(stats.WARM_UP, lambda: _timed_call(submission, data)[1])
    rule = stats.RANKED if device.ON_GPU else stats.BRIEF
    started = device.seconds()
    return _checked_samples(
        reference,
        submission,
        request,
        lambda samples: rule.is_met(samples, device.seconds() - started),
    )


def _checked_samples(
    reference: Reference,
    submission: LoadedSubmission,
    request: Time,
    is_done: Callable[[list[float]], bool],
) -> Observation:
    spec, times = request.spec, list[float]()
    watch = _watch(request.count) if device.ON_GPU else None
    while not is_done(samples := watch.counted(times) if watch else times):
        spec = with_seed_step(spec, stats.SEED_STEP)
        submission.announce(spec)
        data = reference.generate(spec)
        private_data = clone(data)
        result, elapsed_us = _timed_call(submission, data, watch)
        observation = judge_officially(reference, private_data, result)
        if observation.symptoms:
            return observation
        del result
        times.append(elapsed_us)
    return Observation(samples_us=tuple(samples), host=watch.log(times) if watch else None)


def _timed_call(
    submission: LoadedSubmission, data: Data, watch: HostWatch | None = None
) -> tuple[object, float]:
    with submission.blamed():
        return device.timed(
            partial(submission.kernel, data), event=watch.event if watch else device.Event
        )


def _collect(rule: stats.StopRule, sample: Callable[[], float]) -> tuple[float, ...]:
    samples: list[float] = []
    started = device.seconds()
    while not rule.is_met(samples, device.seconds() - started):
        samples.append(sample())
    return tuple(samples)


def _baseline(reference: Reference, subject: Subject) -> Kernel:
    eager: Kernel = reference.module.ref_kernel
    if subject == "eager":
        return eager
    torch.compiler.reset()
    return torch.compile(eager, dynamic=False)


def _floor(reference: Reference, request: Time) -> Observation:
    """Time a floor. It computes no result, so an evaluator's function would reject it."""
    from popcorn_kit.worker.measure.floors import floor_call

    data = reference.generate(request.spec)
    buffers = reference.buffers(data)
    inputs = [item for index, item in enumerate(leaves(data)) if index not in buffers]
    call = floor_call(request.subject, inputs, request.bytes_moved)
    if isinstance(reference, DefinedReference):
        return time_baseline(reference, call)
    # Extra L2 clears hide a slow host's launch time, which is not part of a floor.
    return _unchecked(reference, call, clears=3)


def _unchecked(reference: Reference, call: Callable[[], object], clears: int = 1) -> Observation:
    with reference.running():
        for _ in range(_BASELINE_WARM_UPS):
            call()
        rule = stats.BASELINE if device.ON_GPU else stats.BRIEF
        return Observation(samples_us=_collect(rule, lambda: device.timed(call, clears)[1]))
