"""Trying a batch of variants: built and checked side by side, then timed one at a time.

Nothing else of a lane's runs during its timing. A busy host or a second context would show in it.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from popcorn_kit.commands.tune.devices import Device, DevicePool, model_of
from popcorn_kit.commands.tune.dispatch import PendingVariant, dispatch
from popcorn_kit.commands.tune.plan import MAX_JOBS
from popcorn_kit.commands.tune.statuses import failed_trial
from popcorn_kit.commands.tune.variant import Variant
from popcorn_kit.engine.session import StoppedError
from popcorn_kit.model.host import ConnectionLostError
from popcorn_kit.model.result import Result
from popcorn_kit.model.tuning import Objective, Settings, Trial
from popcorn_kit.options import Options
from popcorn_kit.source.submission import Submission

HOPELESS = 1.5  # times slower than the best so far
# A call counts as hanging after this many seconds, plus so many of the base's slowest call.
_PATIENCE_SECONDS, _PATIENCE_CALLS = 10, 50
OpenVariant = tuple[Settings, Variant]


class BatchRunner(AbstractContextManager["BatchRunner"]):
    def __init__(
        self, devices: DevicePool, objective: Objective, official_only: bool, base: Result
    ) -> None:
        self._devices, self._official_only, self.objective = devices, official_only, objective
        self._slowest_us = max(each.median_us for each in base.benchmarks)
        self._model = base.environment and model_of(base.environment)
        self.jobs: dict[Device, int] = defaultdict(lambda: 1)  # builds at once
        self.best_us: Sequence[float] = ()
        self.seconds: dict[str, float] = defaultdict(float)  # by stage
        self._closer = ThreadPoolExecutor(MAX_JOBS)
        self._closing: dict[Device, list[Future[None]]] = defaultdict(list)

    def __exit__(self, *error: object) -> None:
        self._closer.shutdown()

    def note(self, trial: Trial) -> None:
        if trial.status == "ok" and (not self.best_us or self._gain(trial.times_us) > 1):
            self.best_us = trial.times_us
            self._slowest_us = max(self._slowest_us, *trial.times_us)

    def run(self, batch: Sequence[PendingVariant], report: Callable[[Trial], None]) -> None:
        """Each trial is reported once, in this thread, as soon as it is known."""
        dispatch(self._devices, self.jobs, batch, self._run_on, report)

    def one(self, settings: Settings, submission: Submission) -> Trial:
        trials: list[Trial] = []
        self.run([(settings, submission)], trials.append)
        return trials[0]

    def settle(self, device: Device | None = None) -> None:
        """Wait until the earlier batches' workers are gone."""
        for closing in [self._closing[device]] if device else self._closing.values():
            while closing:
                closing.pop().result()

    def _run_on(
        self,
        device: Device,
        options: Options,
        batch: Sequence[PendingVariant],
        report: Callable[[Trial], None],
    ) -> None:
        entries = [(knobs, Variant(each, options, self._official_only)) for knobs, each in batch]
        try:
            with ThreadPoolExecutor(len(batch)) as pool:
                self._run_stages(device, pool, entries, report)
        finally:
            # A process takes long to give up its context. The next builds need not wait.
            self._closing[device] += [self._closer.submit(variant.close) for _, variant in entries]

    def _run_stages(
        self,
        device: Device,
        pool: ThreadPoolExecutor,
        entries: list[OpenVariant],
        report: Callable[[Trial], None],
    ) -> None:
        def together(
            step: Callable[[Variant], None], among: list[OpenVariant]
        ) -> list[OpenVariant]:
            failures = list(pool.map(partial(_failure_in, step), among))
            for failure in filter(None, failures):
                report(failure)
            return [each for each, failure in zip(among, failures, strict=True) if not failure]

        patience = _PATIENCE_SECONDS + _PATIENCE_CALLS * self._slowest_us / 1e6
        stage = partial(self.stage, share=1 / len(self._devices.alive))
        with stage("build"):
            built = together(lambda variant: variant.build(patience), entries)
            self.settle(device)
        if not built:
            return
        client = built[0][1].session.client
        if model_of(client.environment) != self._model:  # a new connection may get another GPU
            raise ConnectionLostError(f"{device.name} is now a {model_of(client.environment)}.")
        with client.exclusive("cuda"):
            with stage("check"):
                right = together(lambda variant: variant.check(sharing=len(built)), built)
            with client.exclusive("cpu"), stage("time"):
                for entry in right:
                    report(_failure_in(Variant.check, entry) or self._timed(*entry))

    def _timed(self, settings: Settings, variant: Variant) -> Trial:
        try:
            times_us, is_pruned = variant.time(self.objective.cases, self._is_hopeless)
            variant.make_room()
        except StoppedError as stop:
            variant.close()
            return failed_trial(settings, stop.findings)
        trial = Trial(settings, "pruned" if is_pruned else "ok", times_us)
        self.note(trial)
        return trial

    def _is_hopeless(self, times_us: Sequence[float]) -> bool:
        return bool(self.best_us) and self._gain(times_us) < 1 / HOPELESS

    def _gain(self, times_us: Sequence[float]) -> float:
        return self.objective.speedup(self.best_us, times_us)

    @contextmanager
    def stage(self, name: str, share: float = 1) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.seconds[name] += share * (time.monotonic() - started)


def _failure_in(step: Callable[[Variant], None], entry: OpenVariant) -> Trial | None:
    settings, variant = entry
    try:
        step(variant)
    except StoppedError as stop:
        variant.close()  # at once: it may be spinning on the GPU
        return failed_trial(settings, stop.findings)
    return None
