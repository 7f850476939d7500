"""Dealing a batch of variants out to the lanes, and again if one of them is lost."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from queue import SimpleQueue

from popcorn_kit.commands.tune.devices import Device, DevicePool
from popcorn_kit.model.host import ConnectionLostError
from popcorn_kit.model.tuning import Settings, Trial
from popcorn_kit.options import Options
from popcorn_kit.source.submission import Submission

PendingVariant = tuple[Settings, Submission]
OnTrial = Callable[[Trial], None]
Runner = Callable[[Device, Options, Sequence[PendingVariant], OnTrial], None]


def dispatch(
    devices: DevicePool,
    jobs: Mapping[Device, int],
    batch: Sequence[PendingVariant],
    run: Runner,
    report: OnTrial,
) -> None:
    """A variant stays pending until its one trial has been reported."""
    pending, killed = list(batch), []

    def settle(trial: Trial) -> None:
        # A node that is going down may lose its workers a moment before its connection.
        if trial.cause == "killed" and trial.knobs not in killed:
            killed.append(trial.knobs)
        else:
            pending.pop([knobs for knobs, _ in pending].index(trial.knobs))
            report(trial)

    while pending:
        # In turns, so that a short batch is spread over all the lanes.
        slots = sorted(
            (slot, n) for n, device in enumerate(devices.alive) for slot in range(jobs[device])
        )
        shares: dict[Device, list[PendingVariant]] = {}
        for (_, number), order in zip(slots, pending, strict=False):
            shares.setdefault(devices.alive[number], []).append(order)
        for device, error in _run_shares(shares, run, settle).items():
            if error:
                devices.lose(device, error)
            else:
                device.losses = 0


def _run_shares(
    shares: Mapping[Device, Sequence[PendingVariant]], run: Runner, report: OnTrial
) -> dict[Device, ConnectionLostError | None]:
    """Every lane in a thread of its own. Says how each was lost."""
    events: SimpleQueue[Trial | tuple[Device, BaseException | None]] = SimpleQueue()
    ends: dict[Device, ConnectionLostError | None] = {}
    abandoned = threading.Event()

    def run_share(device: Device) -> None:
        def checkpoint() -> None:
            device.options.checkpoint()
            if abandoned.is_set():
                raise CancelledError

        try:
            run(device, replace(device.options, checkpoint=checkpoint), shares[device], events.put)
            events.put((device, None))
        except BaseException as error:
            events.put((device, error))

    with ThreadPoolExecutor(len(shares)) as pool:
        try:
            pool.map(run_share, shares)
            while len(ends) < len(shares):
                match events.get():
                    case Trial() as trial:
                        report(trial)
                    case (device, ConnectionLostError() | None as error):
                        ends[device] = error
                    case (_, BaseException() as failure):
                        raise failure
        finally:
            abandoned.set()
    return ends
