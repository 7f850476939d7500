"""Timing files in rounds: each round gives every file a fresh process, and they take turns.

Two files cannot share a process, since their extensions, operators and torch flags may collide.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from popcorn_kit.engine.session import Session, open_session
from popcorn_kit.engine.steps import StoppedError
from popcorn_kit.engine.timing.gpu_monitor import GpuMonitor
from popcorn_kit.engine.timing.samples import take_samples, timed_cases
from popcorn_kit.errors import KitError
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, with_seed_step
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.host_time import Samples, on_one_host
from popcorn_kit.model.stats import SEED_STEP, inputs_used
from popcorn_kit.options import Options
from popcorn_kit.source.submission import Submission
from popcorn_kit.targets.resolve import host_of
from popcorn_kit.targets.spare_workers import SpareWorkers

TURN_SAMPLES = 5  # the samples that one file takes in a turn
MIN_TURNS, MAX_TURNS = 2, 16  # for each file and case
CASE_SECONDS = 1  # after this long, a case gets no turns beyond the minimum
# Workers free their memory after each turn if together they need this share of one worker's limit.
_FREE_MEMORY_SHARE = 0.75
MIN_ROUNDS, MAX_ROUNDS = 3, 200


@dataclass
class SideFailedError(Exception):
    """One of the compared files failed. `side` is its index."""

    side: int
    findings: Sequence[Finding]


@dataclass(frozen=True)
class TimedCase:
    spec: Spec
    sides: list[Samples]

    def typical_us(self) -> list[float]:
        """Each file's typical time, without the differences that the host made."""
        return on_one_host([each.typical() for each in self.sides])


Round = list[TimedCase]


def time_rounds(
    sides: Sequence[Submission],
    options: Options,
    context: RunContext,
    count: int,
    monitor: GpuMonitor,
    specs: Sequence[Spec] = (),
) -> list[Round]:
    """Time the files in `count` rounds, on `specs` or else on the scored cases."""
    rounds = []
    with SpareWorkers(options.device, host_of(options, context)) as spares:
        for number in range(count):
            context.progress(f"round {number + 1} of {count}")
            monitor.observe(own_processes=0)
            spares.fill_to(len(sides))
            warm = replace(context, spares=spares)
            rounds.append(_round(sides, options, warm, number, count, monitor, specs))
    return rounds


def _round(
    sides: Sequence[Submission],
    options: Options,
    context: RunContext,
    number: int,
    count: int,
    monitor: GpuMonitor,
    specs: Sequence[Spec],
) -> Round:
    # The starting order decides which memory a process gets, so it rotates between rounds.
    order = [(number + step) % len(sides) for step in range(len(sides))]
    with ExitStack() as stack:
        sessions = {}
        for side in order:
            sessions[side] = stack.enter_context(open_session(sides[side], options, context))
            with _attribute_failure_to(side):
                sessions[side].load()
        client = sessions[0].client
        with client.sharing.exclusive():
            cases = sessions[0].sizes.cases(specs) or timed_cases(sessions[0])
            stage = sessions[0].progress(f"round {number + 1} of {count}", cases)
            return [_time_case(sessions, case, number, monitor) for case in stage]


def _time_case(
    sessions: dict[int, Session], case: p.CaseInfo, number: int, monitor: GpuMonitor
) -> TimedCase:
    frees_memory = (
        case.bytes_moved * len(sessions) > _FREE_MEMORY_SHARE * sessions[0].sizes.gpu_bytes
    )

    def turn(side: int, index: int) -> Samples:
        # All files get the same inputs, and no input comes twice.
        steps = (number * (MAX_TURNS + 1) + index) * inputs_used(TURN_SAMPLES)
        with _attribute_failure_to(side):
            unseen = with_seed_step(case.spec, SEED_STEP * steps)
            samples = take_samples(sessions[side], unseen, TURN_SAMPLES)
            if frees_memory:
                sessions[side].run(p.Release())
        return samples

    order, timed = list(sessions), TimedCase(case.spec, [Samples()] * len(sessions))
    # An evaluator's whole phase warms up by itself, and takes all the samples that a round needs.
    is_phase = sessions[0].route().why_not_callable is not None
    for side in () if is_phase else order:
        turn(side, MAX_TURNS)  # a warm-up
    deadline = time.monotonic() + CASE_SECONDS
    for index in range(1 if is_phase else MAX_TURNS):
        if index >= MIN_TURNS and index % 2 == 0 and time.monotonic() > deadline:
            break
        # A B B A, so that a steady drift favours neither.
        for side in order if index % 2 == 0 else reversed(order):
            timed.sides[side] += turn(side, index)
        if index % 4 == 1:
            monitor.observe(own_processes=len(sessions))
    return timed


@contextmanager
def _attribute_failure_to(side: int) -> Iterator[None]:
    try:
        yield
    except StoppedError as stop:
        raise SideFailedError(side, stop.findings) from None


def require_rounds(rounds: int) -> None:
    if not MIN_ROUNDS <= rounds <= MAX_ROUNDS:
        raise KitError(f"--rounds must be from {MIN_ROUNDS} to {MAX_ROUNDS}, not {rounds}.")
