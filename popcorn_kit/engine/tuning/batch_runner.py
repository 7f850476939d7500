"""Run a batch of variants: build and check them in parallel, then time them one at a time.

Nothing else runs for a device during timing: a busy host or a second context would skew it.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from popcorn_kit.engine.devices import Device, DevicePool, model_of
from popcorn_kit.engine.steps import StoppedError
from popcorn_kit.engine.tuning.dispatch import PendingVariant, dispatch
from popcorn_kit.engine.tuning.search_plan import MAX_JOBS
from popcorn_kit.engine.tuning.statuses import failed_trial
from popcorn_kit.engine.tuning.variant import Variant
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.host import ConnectionLostError
from popcorn_kit.model.host_time import OwnTime, on_one_host
from popcorn_kit.model.result import Result
from popcorn_kit.model.tuning import Objective, Settings, Trial
from popcorn_kit.source.submission import Submission

_PRUNE_SLOWDOWN = 1.5  # a variant this many times slower than the best is not timed in full
# A call counts as hung after _HANG_SECONDS plus _HANG_CALLS times the base's slowest call.
_HANG_SECONDS, _HANG_CALLS = 10, 50
OpenVariant = tuple[Settings, Variant]


class BatchRunner(AbstractContextManager["BatchRunner"]):
    def __init__(
        self, devices: DevicePool, objective: Objective, official_only: bool, base: Result
    ) -> None:
        self._devices, self._official_only, self.objective = devices, official_only, objective
        self._slowest_us = max(each.median_us for each in base.benchmarks)
        self._model = base.environment and model_of(base.environment)
        self.jobs: dict[Device, int] = defaultdict(lambda: 1)  # parallel builds by device
        self._base_times: Sequence[OwnTime] = ()  # the base is timed first
        self.best_us: Sequence[float] = ()
        self.seconds: dict[str, float] = defaultdict(float)  # by stage
        self._closer = ThreadPoolExecutor(MAX_JOBS)
        self._closing: dict[Device, list[Future[None]]] = defaultdict(list)

    def __exit__(self, *error: object) -> None:
        self._closer.shutdown()

    def update_best(self, trial: Trial) -> None:
        """Remember the trial's times if it is the fastest so far."""
        if trial.status == "ok" and (
            not self.best_us or self._speedup_over_best(trial.times_us) > 1
        ):
            self.best_us = trial.times_us
            self._slowest_us = max(self._slowest_us, *trial.times_us)

    def run(self, batch: Sequence[PendingVariant], report: Callable[[Trial], None]) -> None:
        """Run the batch. Each trial is reported once, in this thread, as soon as it is known."""
        dispatch(self._devices, self.jobs, batch, self._run_on, report)

    def run_one(self, settings: Settings, submission: Submission) -> Trial:
        trials: list[Trial] = []
        self.run([(settings, submission)], trials.append)
        return trials[0]

    def wait_for_closed(self, device: Device | None = None) -> None:
        """Wait until the workers of earlier batches have exited."""
        for closing in [self._closing[device]] if device else self._closing.values():
            while closing:
                closing.pop().result()

    def _run_on(
        self,
        device: Device,
        context: RunContext,
        batch: Sequence[PendingVariant],
        report: Callable[[Trial], None],
    ) -> None:
        options, official_only = device.options, self._official_only
        entries = [(knobs, Variant(each, options, context, official_only)) for knobs, each in batch]
        try:
            with ThreadPoolExecutor(len(batch)) as pool:
                self._run_stages(device, pool, entries, report)
        finally:
            # Releasing a CUDA context is slow, so it overlaps with the next batch's builds.
            self._closing[device] += [self._closer.submit(variant.close) for _, variant in entries]

    def _run_stages(
        self,
        device: Device,
        pool: ThreadPoolExecutor,
        entries: list[OpenVariant],
        report: Callable[[Trial], None],
    ) -> None:
        def in_parallel(
            step: Callable[[Variant], None], variants: list[OpenVariant]
        ) -> list[OpenVariant]:
            """Run `step` on all variants, report those that fail, and return the rest."""
            failures = list(pool.map(partial(_try_step, step), variants))
            for failure in filter(None, failures):
                report(failure)
            return [each for each, failure in zip(variants, failures, strict=True) if not failure]

        call_timeout = _HANG_SECONDS + _HANG_CALLS * self._slowest_us / 1e6
        stage = partial(self.stage, share=1 / len(self._devices.alive))
        with stage("build"):
            built = in_parallel(lambda variant: variant.build(call_timeout), entries)
            self.wait_for_closed(device)
        if not built:
            return
        client = built[0][1].session.client
        if model_of(client.environment) != self._model:  # a new connection may get another GPU
            raise ConnectionLostError(f"{device.name} is now a {model_of(client.environment)}.")
        with stage("check"):
            correct = in_parallel(lambda variant: variant.check(sharing=len(built)), built)
        with client.sharing.exclusive(), stage("time"):
            for entry in correct:
                report(_try_step(Variant.check, entry) or self._timed(*entry))

    def _timed(self, settings: Settings, variant: Variant) -> Trial:
        try:
            times, is_pruned = variant.time(self.objective.cases, self._should_prune)
            variant.free_memory()
        except StoppedError as stop:
            variant.close()
            return failed_trial(settings, stop.findings)
        self._base_times = self._base_times or times
        trial = Trial(settings, "pruned" if is_pruned else "ok", self._beside_base(times))
        self.update_best(trial)
        return trial

    def _beside_base(self, times: Sequence[OwnTime]) -> tuple[float, ...]:
        """The times that a variant would have had on the host as it was for the base."""

        def time_us(base: OwnTime, own: OwnTime) -> float:
            base_us, own_us = on_one_host([base, own])
            return own_us + (base.kernel_us + base.wait_us - base_us)

        return tuple(map(time_us, self._base_times, times))

    def _should_prune(self, times: Sequence[OwnTime]) -> bool:
        if not self.best_us:
            return False
        return self._speedup_over_best(self._beside_base(times)) < 1 / _PRUNE_SLOWDOWN

    def _speedup_over_best(self, times_us: Sequence[float]) -> float:
        return self.objective.speedup(self.best_us, times_us)

    @contextmanager
    def stage(self, name: str, share: float = 1) -> Iterator[None]:
        """Add `share` of the block's duration to that stage's seconds."""
        started = time.monotonic()
        yield
        self.seconds[name] += share * (time.monotonic() - started)


def _try_step(step: Callable[[Variant], None], entry: OpenVariant) -> Trial | None:
    """Run `step`, and return a failed trial if the variant stops, or else None."""
    settings, variant = entry
    try:
        step(variant)
    except StoppedError as stop:
        variant.close()  # at once: it may be spinning on the GPU
        return failed_trial(settings, stop.findings)
    return None
