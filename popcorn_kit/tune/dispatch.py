"""Dealing a batch of variants out to the lanes, and again if one of them is lost."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from queue import SimpleQueue

from popcorn_kit.options import Options
from popcorn_kit.submission import Submission
from popcorn_kit.targets.shipping import LinkLostError
from popcorn_kit.tune.lanes import Lane, Lanes
from popcorn_kit.tunings import Settings, Trial

Order = tuple[Settings, Submission]
Report = Callable[[Trial], None]
Runner = Callable[[Lane, Options, Sequence[Order], Report], None]


def dispatch(
    lanes: Lanes, jobs: Mapping[Lane, int], batch: Sequence[Order], run: Runner, report: Report
) -> None:
    """A variant stays pending until its one trial has been reported."""
    pending, killed = list(batch), []

    def settle(trial: Trial) -> None:
        # A node that is going down may lose its workers a moment before its connection.
        if "SIGKILL" in trial.message and trial.knobs not in killed:
            killed.append(trial.knobs)
        else:
            pending.pop([knobs for knobs, _ in pending].index(trial.knobs))
            report(trial)

    while pending:
        # In turns, so that a short batch is spread over all the lanes.
        seats = sorted(
            (seat, n) for n, lane in enumerate(lanes.alive) for seat in range(jobs[lane])
        )
        hands: dict[Lane, list[Order]] = {}
        for (_, number), order in zip(seats, pending, strict=False):
            hands.setdefault(lanes.alive[number], []).append(order)
        for lane, error in _play(hands, run, settle).items():
            if error:
                lanes.lose(lane, error)
            else:
                lane.losses = 0


def _play(
    hands: Mapping[Lane, Sequence[Order]], run: Runner, report: Report
) -> dict[Lane, LinkLostError | None]:
    """Every lane in a thread of its own. Says how each was lost."""
    news: SimpleQueue[Trial | tuple[Lane, BaseException | None]] = SimpleQueue()
    ends: dict[Lane, LinkLostError | None] = {}
    abandoned = threading.Event()

    def play(lane: Lane) -> None:
        def checkpoint() -> None:
            lane.options.checkpoint()
            if abandoned.is_set():
                raise CancelledError

        try:
            run(lane, replace(lane.options, checkpoint=checkpoint), hands[lane], news.put)
            news.put((lane, None))
        except BaseException as error:
            news.put((lane, error))

    with ThreadPoolExecutor(len(hands)) as pool:
        try:
            pool.map(play, hands)
            while len(ends) < len(hands):
                match news.get():
                    case Trial() as trial:
                        report(trial)
                    case (lane, LinkLostError() | None as error):
                        ends[lane] = error
                    case (_, BaseException() as failure):
                        raise failure
        finally:
            abandoned.set()
    return ends
