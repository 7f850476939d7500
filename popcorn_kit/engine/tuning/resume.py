"""Resume a search from the trials of an earlier one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import truediv

from popcorn_kit.base.hashing import hash_of
from popcorn_kit.model.result import Environment
from popcorn_kit.model.tuning import Objective, Settings, Trial, Tuning, speedups
from popcorn_kit.source.knobs import Template
from popcorn_kit.source.problem import Problem

_MIN_DRIFT = 0.05  # a smaller change may be noise between processes


def study_key(
    template: Template,
    problem: Problem,
    objective: Objective,
    environment: Environment,
    official: bool,
    triton_version: str | None,
) -> str:
    """Hash everything that a trial's result depends on. Trials with the same key are reused."""
    triton = [triton_version] if triton_version else []
    machine = (
        environment.name,
        environment.multiprocessors,
        environment.driver,
        environment.torch,
        environment.nvcc,
        triton,
    )
    files = [path.read_bytes() for path in problem.files.values()]
    # With a selection fewer cases are checked, and with an evaluator the times are by its clock.
    checked = problem.selection or problem.tests
    clock = [problem.evaluator.main] if problem.evaluator else []
    return hash_of(template.skeleton, files, checked, objective.cases, machine, official, *clock)


def reusable(trials: Sequence[Trial], timeout: float) -> list[Trial]:
    """Drop the trials that hung under a different --timeout, so that they are tried again."""
    return [each for each in trials if each.status != "timeout" or each.timeout == timeout]


def corrections(earlier: Tuning, try_again: Callable[[Settings], Trial]) -> list[Trial]:
    """Time the earlier leader again, and return the trials that must be replaced.

    That is the leader if it fails, or every timed trial, rescaled, if the machine's speed changed.
    """
    ranked = earlier.ranked
    if not (earlier.objective and ranked):
        return []
    leader = ranked[0][0]
    retimed = try_again(leader.knobs)
    if not retimed.times_us:
        return [retimed]
    if abs(earlier.objective.speedup(leader.times_us, retimed.times_us) - 1) < _MIN_DRIFT:
        return []
    drifts = speedups(leader.times_us, retimed.times_us)
    return [
        replace(trial, times_us=tuple(map(truediv, trial.times_us, drifts))) for trial, _ in ranked
    ]
