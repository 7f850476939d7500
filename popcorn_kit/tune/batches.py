"""Trying a batch of variants: built and checked side by side, then timed one at a time.

Nothing else of a lane's runs during its timing. A busy host or a second context would show in it.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from popcorn_kit.options import Options
from popcorn_kit.records import Result
from popcorn_kit.session import StoppedError
from popcorn_kit.submission import Submission
from popcorn_kit.targets.shipping import LinkLostError
from popcorn_kit.tune.dispatch import Order, dispatch
from popcorn_kit.tune.lanes import Lane, Lanes, model_of
from popcorn_kit.tune.plan import MAX_JOBS
from popcorn_kit.tune.statuses import failed_trial
from popcorn_kit.tune.variant import Variant
from popcorn_kit.tunings import Objective, Settings, Trial

HOPELESS = 1.5  # times slower than the best so far
# A call counts as hanging after this many seconds, plus so many of the base's slowest call.
_PATIENCE_SECONDS, _PATIENCE_CALLS = 10, 50
Entrant = tuple[Settings, Variant]


class Bench(AbstractContextManager["Bench"]):
    def __init__(
        self, lanes: Lanes, objective: Objective, official_only: bool, base: Result
    ) -> None:
        self._lanes, self._official_only, self.objective = lanes, official_only, objective
        self._slowest_us = max(each.median_us for each in base.benchmarks)
        self._model = base.environment and model_of(base.environment)
        self.jobs: dict[Lane, int] = defaultdict(lambda: 1)  # builds at once
        self.best_us: Sequence[float] = ()
        self.seconds: dict[str, float] = defaultdict(float)  # by stage
        self._closer = ThreadPoolExecutor(MAX_JOBS)
        self._closing: dict[Lane, list[Future[None]]] = defaultdict(list)

    def __exit__(self, *error: object) -> None:
        self._closer.shutdown()

    def note(self, trial: Trial) -> None:
        if trial.status == "ok" and (not self.best_us or self._gain(trial.times_us) > 1):
            self.best_us = trial.times_us
            self._slowest_us = max(self._slowest_us, *trial.times_us)

    def run(self, batch: Sequence[Order], report: Callable[[Trial], None]) -> None:
        """Each trial is reported once, in this thread, as soon as it is known."""
        dispatch(self._lanes, self.jobs, batch, self._run_on, report)

    def one(self, settings: Settings, submission: Submission) -> Trial:
        trials: list[Trial] = []
        self.run([(settings, submission)], trials.append)
        return trials[0]

    def settle(self, lane: Lane | None = None) -> None:
        """Wait until the earlier batches' workers are gone."""
        for closing in [self._closing[lane]] if lane else self._closing.values():
            while closing:
                closing.pop().result()

    def _run_on(
        self, lane: Lane, options: Options, batch: Sequence[Order], report: Callable[[Trial], None]
    ) -> None:
        entrants = [(knobs, Variant(each, options, self._official_only)) for knobs, each in batch]
        try:
            with ThreadPoolExecutor(len(batch)) as pool:
                self._run_stages(lane, pool, entrants, report)
        finally:
            # A process takes long to give up its context. The next builds need not wait.
            self._closing[lane] += [self._closer.submit(variant.close) for _, variant in entrants]

    def _run_stages(
        self,
        lane: Lane,
        pool: ThreadPoolExecutor,
        entrants: list[Entrant],
        report: Callable[[Trial], None],
    ) -> None:
        def together(step: Callable[[Variant], None], among: list[Entrant]) -> list[Entrant]:
            failures = list(pool.map(partial(_failure_in, step), among))
            for failure in filter(None, failures):
                report(failure)
            return [each for each, failure in zip(among, failures, strict=True) if not failure]

        patience = _PATIENCE_SECONDS + _PATIENCE_CALLS * self._slowest_us / 1e6
        stage = partial(self.stage, share=1 / len(self._lanes.alive))
        with stage("build"):
            built = together(lambda variant: variant.build(patience), entrants)
            self.settle(lane)
        if not built:
            return
        link = built[0][1].session.link
        if model_of(link.environment) != self._model:  # a new connection may get another GPU
            raise LinkLostError(f"{lane.name} is now a {model_of(link.environment)}.")
        with link.exclusive("cuda"):
            with stage("check"):
                right = together(lambda variant: variant.check(sharing=len(built)), built)
            with link.exclusive("cpu"), stage("time"):
                for entrant in right:
                    report(_failure_in(Variant.check, entrant) or self._timed(*entrant))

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


def _failure_in(step: Callable[[Variant], None], entrant: Entrant) -> Trial | None:
    settings, variant = entrant
    try:
        step(variant)
    except StoppedError as stop:
        variant.close()  # at once: it may be spinning on the GPU
        return failed_trial(settings, stop.findings)
    return None
