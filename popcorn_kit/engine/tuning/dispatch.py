"""Assign a batch of variants to the devices, and reassign the work of a lost device."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from queue import SimpleQueue

from popcorn_kit.engine.tuning.devices import Device, DevicePool
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.host import ConnectionLostError
from popcorn_kit.model.tuning import Settings, Trial
from popcorn_kit.source.submission import Submission

PendingVariant = tuple[Settings, Submission]
OnTrial = Callable[[Trial], None]
Runner = Callable[[Device, RunContext, Sequence[PendingVariant], OnTrial], None]


def dispatch(
    devices: DevicePool,
    jobs: Mapping[Device, int],
    batch: Sequence[PendingVariant],
    run: Runner,
    report: OnTrial,
) -> None:
    """Run the batch, and report exactly one trial for each variant."""
    pending = list(batch)
    killed = []

    def finish(trial: Trial) -> None:
        # Retry a killed variant once: a dying node may lose its workers before its connection.
        if trial.cause == "killed" and trial.knobs not in killed:
            killed.append(trial.knobs)
        else:
            pending.pop([knobs for knobs, _ in pending].index(trial.knobs))
            report(trial)

    while pending:
        # Round robin, so that a short batch is spread over all the devices.
        slots = sorted(
            (slot, n) for n, device in enumerate(devices.alive) for slot in range(jobs[device])
        )
        assigned: dict[Device, list[PendingVariant]] = {}
        for (_, number), variant in zip(slots, pending, strict=False):
            assigned.setdefault(devices.alive[number], []).append(variant)
        for device, error in _run_assigned(assigned, run, finish).items():
            if error:
                devices.lose(device, error)
            else:
                device.losses = 0


def _run_assigned(
    assigned: Mapping[Device, Sequence[PendingVariant]], run: Runner, report: OnTrial
) -> dict[Device, ConnectionLostError | None]:
    """Run each device's variants in a thread. Return each one's connection error, or None."""
    events: SimpleQueue[Trial | tuple[Device, BaseException | None]] = SimpleQueue()
    ends: dict[Device, ConnectionLostError | None] = {}
    abandoned = threading.Event()

    def run_device(device: Device) -> None:
        def checkpoint() -> None:
            device.context.checkpoint()
            if abandoned.is_set():
                raise CancelledError

        try:
            context = replace(device.context, checkpoint=checkpoint)
            run(device, context, assigned[device], events.put)
            events.put((device, None))
        except BaseException as error:
            events.put((device, error))

    with ThreadPoolExecutor(len(assigned)) as pool:
        try:
            pool.map(run_device, assigned)
            while len(ends) < len(assigned):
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
