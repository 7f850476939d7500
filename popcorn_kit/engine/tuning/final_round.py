"""The final round: fully check the best variants, and time them in turns with the base."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from popcorn_kit.engine.evaluate import evaluate
from popcorn_kit.engine.timing.gpu_monitor import GpuMonitor
from popcorn_kit.engine.timing.rounds import SideFailedError, time_rounds
from popcorn_kit.engine.timing.samples import time_scored
from popcorn_kit.engine.tuning.search_plan import SearchPlan
from popcorn_kit.engine.tuning.statuses import failed_trial
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.result import Result
from popcorn_kit.model.speedup import estimate
from popcorn_kit.model.tuning import Finalist, Objective, Settings, Trial, Tuning
from popcorn_kit.options import Options
from popcorn_kit.source.submission import Submission

FINALISTS = 3
# Below this share of the leader's speed, a variant is slower by more than noise.
_MIN_RELATIVE_SPEED = 0.9
_LESS_COVERAGE = Finding("case-skipped", "Fewer cases ran whole than for the base.", "not-run")


@dataclass(frozen=True)
class Contender:
    """A variant, or the base, that has passed the full check."""

    knobs: Settings
    submission: Submission
    result: Result
    speedup: float = 1  # as measured during the search


class BaseFailedError(Exception):
    """The base failed while it was timed in the final round."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        self.findings = findings


@dataclass(frozen=True)
class FinalRound:
    options: Options
    context: RunContext
    plan: SearchPlan
    objective: Objective
    monitor: GpuMonitor
    variant: Callable[[Settings], Submission]
    disqualify: Callable[[Trial], None]

    def run(self, base: Contender, tuning: Tuning) -> list[tuple[Contender, Finalist]]:
        """Return the finalists, the fastest first. A variant that fails is replaced by the next."""
        waiting = deque(tuning.ranked)
        contenders = [base]
        while len(contenders := self._with_next_best(contenders, waiting)) > 1:
            try:
                return self._time_together(contenders)
            except SideFailedError as failure:
                if failure.side == 0:
                    raise BaseFailedError(failure.findings) from None
                self.disqualify(failed_trial(contenders.pop(failure.side).knobs, failure.findings))
        return [(base, Finalist(base.knobs, tuning.base_us))]

    def _with_next_best(
        self, contenders: list[Contender], waiting: deque[tuple[Trial, float]]
    ) -> list[Contender]:
        """Add the best waiting variants that pass the full check, up to FINALISTS of them."""
        while waiting and len(contenders) <= FINALISTS:
            if waiting[0][1] < _MIN_RELATIVE_SPEED * max(each.speedup for each in contenders):
                break
            trial, speedup = waiting.popleft()
            submission = self.variant(trial.knobs)
            is_base = submission.sha256 == contenders[0].submission.sha256
            if not is_base and (
                result := self._full_check(trial.knobs, submission, contenders[0].result)
            ):
                contenders = [*contenders, Contender(trial.knobs, submission, result, speedup)]
        return contenders

    def _full_check(self, knobs: Settings, submission: Submission, base: Result) -> Result | None:
        """Return the variant's result if it passes what the base does, or else disqualify it."""
        official_only = self.plan.official_only
        result = evaluate(
            submission,
            self.options,
            self.context,
            time_scored,
            official_only=official_only,
            narrow=False,
        )
        if result.is_accepted(official_only) and _official_cases(result) >= _official_cases(base):
            return result
        reasons = [each for each in result.findings if each.effect != "warn"]
        self.disqualify(failed_trial(knobs, reasons or [_LESS_COVERAGE]))
        return None

    def _time_together(self, contenders: Sequence[Contender]) -> list[tuple[Contender, Finalist]]:
        submissions = [each.submission for each in contenders]
        objective = self.objective
        rounds = time_rounds(
            submissions, self.options, self.context, self.plan.rounds, self.monitor, objective.cases
        )
        typical = [[case.typical_us() for case in cases] for cases in rounds]
        # By contender, then by round, then by case.
        times = [
            [[case[side] for case in cases] for cases in typical] for side in range(len(contenders))
        ]

        def finalist(side: int) -> Finalist:
            gains = list(map(objective.speedup, times[0], times[side]))
            speedup = estimate(gains, [1] * len(gains)) if side else None
            by_case = tuple(map(geometric_mean, zip(*times[side], strict=True)))
            return Finalist(contenders[side].knobs, by_case, speedup)

        placed = [(contender, finalist(side)) for side, contender in enumerate(contenders)]
        return sorted(placed, key=lambda pair: -(pair[1].speedup.value if pair[1].speedup else 1))


def _official_cases(result: Result) -> int:
    """The number of official cases that ran whole."""
    return result.coverage.tests.whole + result.coverage.scored.whole if result.coverage else 0
