"""Going on from the trials of an earlier search."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import truediv

from popcorn_kit.base.hashing import hash_of
from popcorn_kit.model.result import Environment
from popcorn_kit.model.tuning import Objective, Settings, Trial, Tuning, speedups
from popcorn_kit.source.knobs import Template
from popcorn_kit.source.problem import Problem

_DRIFT = 0.05  # less than this may be one process's noise


def study_of(
    template: Template,
    problem: Problem,
    objective: Objective,
    here: Environment,
    official: bool,
    triton_version: str | None,
) -> str:
    """Trials are reused for as long as this is the same."""
    triton = [triton_version] if triton_version else []
    machine = here.name, here.multiprocessors, here.driver, here.torch, here.nvcc, triton
    files = [path.read_bytes() for path in problem.files.values()]
    return hash_of(template.skeleton, files, problem.tests, objective.cases, machine, official)


def reusable(trials: Sequence[Trial], timeout: float) -> list[Trial]:
    """Under another --timeout, one that hung gets another try."""
    return [each for each in trials if each.status != "timeout" or each.timeout == timeout]


def corrections(earlier: Tuning, try_again: Callable[[Settings], Trial]) -> list[Trial]:
    """The leader is timed again. If the machine's speed has changed, all times follow it."""
    ranked = earlier.ranked
    if not (earlier.objective and ranked):
        return []
    then = ranked[0][0]
    now = try_again(then.knobs)
    if not now.times_us:
        return [now]
    if abs(earlier.objective.speedup(then.times_us, now.times_us) - 1) < _DRIFT:
        return []
    drifts = speedups(then.times_us, now.times_us)
    return [
        replace(trial, times_us=tuple(map(truediv, trial.times_us, drifts))) for trial, _ in ranked
    ]
