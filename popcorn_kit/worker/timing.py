"""The leaderboard's timing protocol, and the same samples for rivals and floors."""

import warnings
from collections.abc import Callable
from functools import partial

import torch

from popcorn_kit import stats
from popcorn_kit.protocol import Observation, Subject
from popcorn_kit.specs import Spec, with_seed_step
from popcorn_kit.worker import device
from popcorn_kit.worker.candidate import Candidate
from popcorn_kit.worker.nested import Data, clone, leaves
from popcorn_kit.worker.oracle import Oracle
from popcorn_kit.worker.probes import judge_officially

_RIVAL_WARM_UPS = 3


def ranked(oracle: Oracle, candidate: Candidate, spec: Spec, is_brief: bool = False) -> Observation:
    """A discarded warm-up, then a new input for every sample, and every output checked."""
    candidate.announce(spec)
    data = oracle.generate(spec)
    private = clone(data)
    seen = judge_officially(oracle, private, candidate.call(data))
    if seen.symptoms:
        return seen
    _collect(stats.WARM_UP, lambda: _sample(candidate, data)[1])
    rule = stats.RANKED if device.ON_GPU and not is_brief else stats.BRIEF
    started = device.seconds()
    return _checked_samples(
        oracle, candidate, spec, lambda samples: rule.is_met(samples, device.seconds() - started)
    )


def some(oracle: Oracle, candidate: Candidate, spec: Spec, count: int) -> Observation:
    return _checked_samples(oracle, candidate, spec, lambda samples: len(samples) >= count)


def _checked_samples(
    oracle: Oracle, candidate: Candidate, spec: Spec, is_done: Callable[[list[float]], bool]
) -> Observation:
    samples: list[float] = []
    while not is_done(samples):
        spec = with_seed_step(spec, stats.SEED_STEP)
        candidate.announce(spec)
        data = oracle.generate(spec)
        private = clone(data)
        result, elapsed_us = _sample(candidate, data)
        seen = judge_officially(oracle, private, result)
        if seen.symptoms:
            return seen
        del result
        samples.append(elapsed_us)
    return Observation(samples_us=tuple(samples))


def _sample(candidate: Candidate, data: Data) -> tuple[object, float]:
    with candidate.blamed():
        return device.timed(partial(candidate.kernel, data))


def rival(oracle: Oracle, spec: Spec, subject: Subject) -> Observation:
    data = oracle.generate(spec)
    call: Callable[[], object]
    clears = 1
    if subject == "eager":
        call = partial(oracle.reference.ref_kernel, data)
    elif subject == "compile":
        torch.compiler.reset()
        call = partial(torch.compile(oracle.reference.ref_kernel, dynamic=False), data)
    else:
        from popcorn_kit.worker.floors import floor_call

        buffers = oracle.buffers(data)
        inputs = [item for index, item in enumerate(leaves(data)) if index not in buffers]
        call = floor_call(subject, inputs, oracle.inspect(spec).bytes_moved)
        clears = 3  # a floor is the GPU's, so a slow host must not show in it
    # A baseline's warnings would look like the submission's.
    with oracle.settings.restored(), warnings.catch_warnings(action="ignore"):
        for _ in range(_RIVAL_WARM_UPS):
            call()
        rule = stats.RIVAL if device.ON_GPU else stats.BRIEF
        return Observation(samples_us=_collect(rule, lambda: device.timed(call, clears)[1]))


def _collect(rule: stats.StopRule, sample: Callable[[], float]) -> tuple[float, ...]:
    samples: list[float] = []
    started = device.seconds()
    while not rule.is_met(samples, device.seconds() - started):
        samples.append(sample())
    return tuple(samples)
