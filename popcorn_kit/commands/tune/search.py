"""Choosing the variants to try, batch by batch, within a budget."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, takewhile

from popcorn_kit.commands.tune import optuna_sampler
from popcorn_kit.commands.tune.plan import Plan
from popcorn_kit.model.tuning import Settings, Trial
from popcorn_kit.source.knobs import Point, Space

# A short search needs several rounds of advice more than it needs full batches.
_MIN_BATCHES, _MIN_BATCH = 6, 2
_NEARBY = 2000  # combinations around a suggestion, in which to look for a free one


class Search:
    def __init__(
        self,
        space: Space,
        plan: Plan,
        jobs: int,
        speedup_of: Callable[[Trial], float | None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._space, self._plan, self._jobs = space, plan, jobs
        self._speedup_of, self._clock = speedup_of, clock
        self.trials: dict[Point, Trial] = {}
        self.resumed = 0
        self.method = "grid"
        self._taken: set[Point] = set()
        self._shuffled = space.shuffled(plan.seed)
        self._sampler: optuna_sampler.OptunaSampler | None = None
        self._started = clock()

    def resume(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            self.add(trial)
        self.resumed = len(self.trials)

    def add(self, trial: Trial) -> None:
        if (point := self._space.point(trial.knobs)) is not None:
            if self._sampler and point not in self.trials:
                self._sampler.tell(point, self._speedup_of(trial))
            self.trials[point] = trial
            self._taken.add(point)

    def batches(self) -> Iterator[list[Settings]]:
        """The trials of one batch are to be added before the next is asked for."""
        self._started = self._clock()
        while self._untried and (room := self._room()) >= 1:
            fits = room >= self._untried
            if not fits:
                self.method = "optuna" if optuna_sampler.is_installed() else "random"
            is_guided = not fits and self.method == "optuna"
            share = (len(self.trials) + room) / _MIN_BATCHES if is_guided else math.inf
            size = int(min(self._jobs, room, max(share, _MIN_BATCH)))
            size = min(size, self._untried) if self._space.is_count_exact else size
            points = list(islice(iter(self._advised if is_guided else self._any, None), size))
            if not points:
                break
            yield [self._space.settings(point) for point in points]
        if not self._untried:
            self.method = "grid"

    @property
    def seconds(self) -> float:
        return self._clock() - self._started

    @property
    def seconds_left(self) -> float | None:
        if self._pace is None:
            return None
        return min(self._untried, max(self._room(), 0)) * self._pace

    @property
    def _untried(self) -> int:
        return max(self._space.count - len(self.trials), 0 if self._space.is_count_exact else 1)

    @property
    def _pace(self) -> float | None:
        """Seconds for each trial."""
        done = len(self.trials) - self.resumed
        return max(self.seconds, 1e-9) / done if done else None

    def _room(self) -> float:
        """How many more trials the budget allows."""
        built = sum(trial.status != "dropped" for trial in self.trials.values())
        by_count = self._plan.trials - built if self._plan.trials else math.inf
        if self._pace is None:
            return by_count
        return min(by_count, (self._plan.budget - self.seconds) / self._pace)

    def _advised(self) -> Point | None:
        if self._sampler is None:
            self._sampler = optuna_sampler.OptunaSampler(
                self._space, self._plan.seed + len(self.trials)
            )
            for point, trial in self.trials.items():
                self._sampler.tell(point, self._speedup_of(trial))
        # TPE finds the right region, but is slow to try the one step that is left from its best.
        if len(self._taken) % 2 and len(self.trials) >= optuna_sampler.RANDOM_TRIALS:
            best = max(self.trials, key=lambda point: self._speedup_of(self.trials[point]) or 0)
            if step := self._take(self._space.neighbours(best)):
                return step
        return self._take(islice(self._around(self._sampler.suggest()), _NEARBY)) or self._any()

    def _any(self) -> Point | None:
        """Where requirements leave few combinations, finding one can take the whole budget."""
        deadline = self._clock() + max(self._plan.budget - self.seconds, 1)
        return self._take(takewhile(lambda _: self._clock() < deadline, self._shuffled))

    def _take(self, points: Iterable[Point]) -> Point | None:
        for point in points:
            if point not in self._taken and self._space.allows(point):
                self._taken.add(point)
                return point
        return None

    def _around(self, centre: Point) -> Iterator[Point]:
        """The nearest first."""
        waiting, seen = deque([centre]), {centre}
        while waiting:
            yield (point := waiting.popleft())
            fresh = [each for each in self._space.neighbours(point) if each not in seen]
            seen.update(fresh)
            waiting.extend(fresh)
