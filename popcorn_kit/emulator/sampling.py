"""Running some blocks of a launch that is too large to run whole."""

import random
from collections.abc import Iterator
from itertools import islice, pairwise

from popcorn_kit.emulator import abi
from popcorn_kit.emulator.abi import Cause
from popcorn_kit.emulator.allocations import Region
from popcorn_kit.emulator.budget import Budget
from popcorn_kit.emulator.execution import Execution
from popcorn_kit.emulator.kernels import Kernel

KERNEL_WORK = 160_000_000  # for all of a kernel's launches in one call
_SEEDED_CLUSTERS = 6
_MAX_STORES = 1 << 16
# These faults depend only on the threads and addresses, not on the values in memory.
_VALUE_INDEPENDENT_CAUSES = (
    *(Cause.OUT_OF_BOUNDS, Cause.MISALIGNED, Cause.RACE, Cause.TRAP, Cause.UNSUPPORTED),
    *(Cause.DIFFERENT_BARRIERS, Cause.BYPASSED, Cause.PARTIAL_WARP, Cause.NOT_A_MEMBER),
)


def sample_of(clusters: int) -> list[int]:
    """The first cluster, the last, and a few others, seeded by the number of clusters."""
    between = range(1, clusters - 1)
    seeded = random.Random(clusters).sample(between, min(_SEEDED_CLUSTERS, len(between)))
    return sorted({0, *seeded, clusters - 1})


def run_sample(execution: Execution, budget: Budget) -> list[abi.Fault]:
    """Run a sample, and then the rest if there is room. Return the faults that are certain."""
    kernel, chosen = execution.kernel, sample_of(execution.clusters)
    if budget.sampled_work[kernel] > KERNEL_WORK:
        return []
    if kernel.program.signalling.communicates and execution.clusters > 1:
        budget.has_true_values = False  # it may miss the others' results
    records_touches = execution.launch.records_touches
    execution.launch.records_touches |= budget.has_true_values
    work = finished = 0
    for number in chosen:
        share = KERNEL_WORK // len(chosen)
        outcome = execution.run([range(number, number + 1)], cluster_limit=share)
        budget.spent += outcome.work
        work, finished = work + outcome.work, finished + outcome.clusters_run
        if certain := [each for each in outcome.found if _is_certain(each, kernel, budget)]:
            return certain
    if budget.has_true_values and finished == len(chosen):
        if len(chosen) == execution.clusters:
            return []
        if work * execution.clusters / len(chosen) <= budget.room:
            execution.launch.records_touches = records_touches
            outcome = execution.run(list(_gaps(chosen)), 2 * budget.room)
            budget.spent += outcome.work
            budget.has_true_values = not outcome.is_over_limit
            return [each for each in outcome.found if not each.is_suspect]
        if not kernel.program.signalling.has_global_atomics:
            stores = (each for use in execution.uses() if use.writes for each in use.ranges())
            budget.final_stores = [
                Region(start, end - start) for start, end in islice(stores, _MAX_STORES)
            ]
    budget.has_true_values = False
    budget.sampled_work[kernel] += work
    return []


def _gaps(chosen: list[int]) -> Iterator[range]:
    return (range(low + 1, high) for low, high in pairwise(chosen) if high > low + 1)


def _is_certain(fault: abi.Fault, kernel: Kernel, budget: Budget) -> bool:
    """Whether the fault would also occur with all blocks running on the true values."""
    if budget.has_true_values:
        return not fault.is_suspect
    if fault.cause == Cause.RACE and fault.actor.kind & fault.other.kind & abi.WRITES:
        return False  # the true values may be equal, which is no race
    actors = [each.op for each in (fault.actor, fault.other) if each.is_known]
    return fault.cause in _VALUE_INDEPENDENT_CAUSES and kernel.value_independent.issuperset(actors)
