"""One round: a fresh process for each file, taking turns on the device.

Two files cannot share a process, since their extensions, operators and settings may collide.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from popcorn_kit import protocol as p
from popcorn_kit.check.official import timed_cases
from popcorn_kit.compare.conditions import Conditions
from popcorn_kit.findings import Finding
from popcorn_kit.options import Options
from popcorn_kit.session import Session, StoppedError, open_session
from popcorn_kit.specs import Spec, with_seed_step
from popcorn_kit.stats import SEED_STEP
from popcorn_kit.submission import Submission

# For each file and case: samples in one turn, turns at the least and most, and time for more.
TURN_SAMPLES, MIN_TURNS, MAX_TURNS, CASE_SECONDS = 5, 2, 16, 1


@dataclass
class SideFailedError(Exception):
    side: int
    findings: Sequence[Finding]


@dataclass(frozen=True)
class Sampled:
    spec: Spec
    sides_us: tuple[list[float], list[float]]


def run_round(
    pair: Sequence[Submission], options: Options, number: int, conditions: Conditions
) -> list[Sampled]:
    conditions.observe(own_processes=0)
    if options.spares:
        options.spares.stock(2)
    # Whoever starts first gets other memory, so that alternates too.
    order = (0, 1) if number % 2 == 0 else (1, 0)
    with ExitStack() as stack:
        sessions = {}
        for side in order:
            sessions[side] = stack.enter_context(open_session(pair[side], options))
            with _blaming(side):
                sessions[side].load()
        link = sessions[0].link
        with link.exclusive(link.environment.device):
            specs = [case.spec for case in timed_cases(sessions[0])]
            return [_sample_case(sessions, spec, number, conditions) for spec in specs]


def _sample_case(
    sessions: dict[int, Session], spec: Spec, number: int, conditions: Conditions
) -> Sampled:
    def turn(side: int, index: int) -> tuple[float, ...]:
        # Both files get the same inputs, and no input comes twice.
        steps = (number * (MAX_TURNS + 1) + index) * TURN_SAMPLES
        with _blaming(side):
            request = p.Sample(with_seed_step(spec, SEED_STEP * steps), TURN_SAMPLES)
            outcome = sessions[side].run(request)
        if not outcome.seen.samples_us:
            raise SideFailedError(side, outcome.findings)
        return outcome.seen.samples_us

    order, sampled = list(sessions), Sampled(spec, ([], []))
    for side in order:
        turn(side, MAX_TURNS)  # a warm-up
    deadline = time.monotonic() + CASE_SECONDS
    for index in range(MAX_TURNS):
        if index >= MIN_TURNS and index % 2 == 0 and time.monotonic() > deadline:
            break
        # A B B A, so that a steady drift favours neither.
        for side in order if index % 2 == 0 else reversed(order):
            sampled.sides_us[side].extend(turn(side, index))
        if index % 4 == 1:
            conditions.observe(own_processes=2)
    return sampled


@contextmanager
def _blaming(side: int) -> Iterator[None]:
    try:
        yield
    except StoppedError as stop:
        raise SideFailedError(side, stop.findings) from None
