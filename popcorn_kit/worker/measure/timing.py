"""The leaderboard's timing protocol, and the same kind of samples for the baselines."""

import warnings
from collections.abc import Callable
from functools import partial

import torch

from popcorn_kit.model import stats
from popcorn_kit.model.cases import Spec, with_seed_step
from popcorn_kit.model.protocol import Observation, Subject
from popcorn_kit.worker import device
from popcorn_kit.worker.pytrees import Data, clone, leaves
from popcorn_kit.worker.reference.declared import Reference
from popcorn_kit.worker.submission import LoadedSubmission
from popcorn_kit.worker.verify.probes import judge_officially

_BASELINE_WARM_UPS = 3


def ranked(
    reference: Reference, submission: LoadedSubmission, spec: Spec, is_brief: bool = False
) -> Observation:
    """Time as the server does: a discarded warm-up, then a new input and a check per sample."""
    submission.announce(spec)
    data = reference.generate(spec)
    private_data = clone(data)
    observation = judge_officially(reference, private_data, submission.call(data))
    if observation.symptoms:
        return observation
    _collect(stats.WARM_UP, lambda: _timed_call(submission, data)[1])
    rule = stats.RANKED if device.ON_GPU and not is_brief else stats.BRIEF
    started = device.seconds()
    return _checked_samples(
        reference,
        submission,
        spec,
        lambda samples: rule.is_met(samples, device.seconds() - started),
    )


def sample(
    reference: Reference, submission: LoadedSubmission, spec: Spec, count: int
) -> Observation:
    """Take `count` checked samples, without a warm-up."""
    return _checked_samples(reference, submission, spec, lambda samples: len(samples) >= count)


def _checked_samples(
    reference: Reference,
    submission: LoadedSubmission,
    spec: Spec,
    is_done: Callable[[list[float]], bool],
) -> Observation:
    samples: list[float] = []
    while not is_done(samples):
        spec = with_seed_step(spec, stats.SEED_STEP)
        submission.announce(spec)
        data = reference.generate(spec)
        private_data = clone(data)
        result, elapsed_us = _timed_call(submission, data)
        observation = judge_officially(reference, private_data, result)
        if observation.symptoms:
            return observation
        del result
        samples.append(elapsed_us)
    return Observation(samples_us=tuple(samples))


def _timed_call(submission: LoadedSubmission, data: Data) -> tuple[object, float]:
    with submission.blamed():
        return device.timed(partial(submission.kernel, data))


def baseline(reference: Reference, spec: Spec, subject: Subject) -> Observation:
    """Time PyTorch eager, torch.compile or a floor on the case."""
    data = reference.generate(spec)
    call: Callable[[], object]
    clears = 1
    if subject == "eager":
        call = partial(reference.module.ref_kernel, data)
    elif subject == "compile":
        torch.compiler.reset()
        call = partial(torch.compile(reference.module.ref_kernel, dynamic=False), data)
    else:
        from popcorn_kit.worker.measure.floors import floor_call

        buffers = reference.buffers(data)
        inputs = [item for index, item in enumerate(leaves(data)) if index not in buffers]
        call = floor_call(subject, inputs, reference.inspect(spec).bytes_moved)
        clears = 3  # extra L2 clears hide a slow host's launch time, which is no part of a floor
    # A baseline's warnings would look like the submission's.
    with reference.flags.restored(), warnings.catch_warnings(action="ignore"):
        for _ in range(_BASELINE_WARM_UPS):
            call()
        rule = stats.BASELINE if device.ON_GPU else stats.BRIEF
        return Observation(samples_us=_collect(rule, lambda: device.timed(call, clears)[1]))


def _collect(rule: stats.StopRule, sample: Callable[[], float]) -> tuple[float, ...]:
    samples: list[float] = []
    started = device.seconds()
    while not rule.is_met(samples, device.seconds() - started):
        samples.append(sample())
    return tuple(samples)
