"""Trying a batch of variants: built and checked side by side, then timed one at a time.

Nothing of the search runs during a timing. A busy host or a second context would show in it.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial

from popcorn_kit.options import Options
from popcorn_kit.session import StoppedError
from popcorn_kit.submission import Submission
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
        self, options: Options, objective: Objective, official_only: bool, slowest_us: float
    ) -> None:
        """`slowest_us` is the longest call of the base that is known."""
        self._options, self._official_only = options, official_only
        self.objective, self._slowest_us = objective, slowest_us
        self.best_us: Sequence[float] = ()
        self.seconds: dict[str, float] = defaultdict(float)  # by stage
        self._closer = ThreadPoolExecutor(MAX_JOBS)
        self._closing: list[Future[None]] = []

    def __exit__(self, *error: object) -> None:
        self._closer.shutdown()

    def note(self, trial: Trial) -> None:
        if trial.status == "ok" and (not self.best_us or self._gain(trial.times_us) > 1):
            self.best_us = trial.times_us
            self._slowest_us = max(self._slowest_us, *trial.times_us)

    def run(
        self, batch: Sequence[tuple[Settings, Submission]], report: Callable[[Trial], None]
    ) -> None:
        """Each trial is reported, in this thread, as soon as it is known."""
        abandoned = threading.Event()

        def checkpoint() -> None:
            self._options.checkpoint()
            if abandoned.is_set():
                raise CancelledError

        options = replace(self._options, checkpoint=checkpoint)
        entrants = [(knobs, Variant(each, options, self._official_only)) for knobs, each in batch]
        try:
            with ThreadPoolExecutor(len(batch)) as pool:
                try:
                    self._run_stages(pool, entrants, report)
                finally:
                    abandoned.set()
        finally:
            # A process takes long to give up its context. The next builds need not wait.
            self._closing += [self._closer.submit(variant.close) for _, variant in entrants]

    def one(self, settings: Settings, submission: Submission) -> Trial:
        trials: list[Trial] = []
        self.run([(settings, submission)], trials.append)
        return trials[0]

    def settle(self) -> None:
        """Wait until the earlier batches' workers are gone."""
        while self._closing:
            self._closing.pop().result()

    def _run_stages(
        self, pool: ThreadPoolExecutor, entrants: list[Entrant], report: Callable[[Trial], None]
    ) -> None:
        def together(step: Callable[[Variant], None], among: list[Entrant]) -> list[Entrant]:
            failures = list(pool.map(partial(_failure_in, step), among))
            for failure in filter(None, failures):
                report(failure)
            return [each for each, failure in zip(among, failures, strict=True) if not failure]

        patience = _PATIENCE_SECONDS + _PATIENCE_CALLS * self._slowest_us / 1e6
        with self.stage("build"):
            built = together(lambda variant: variant.build(patience), entrants)
            self.settle()
        if not built:
            return
        link = built[0][1].session.link
        with link.exclusive("cuda"):
            with self.stage("check"):
                right = together(lambda variant: variant.check(sharing=len(built)), built)
            with link.exclusive("cpu"), self.stage("time"):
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
    def stage(self, name: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.seconds[name] += time.monotonic() - started


def _failure_in(step: Callable[[Variant], None], entrant: Entrant) -> Trial | None:
    settings, variant = entrant
    try:
        step(variant)
    except StoppedError as stop:
        variant.close()  # at once: it may be spinning on the GPU
        return failed_trial(settings, stop.findings)
    return None
