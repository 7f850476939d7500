"""The final: the best variants that pass the full check, timed again in turns with the base."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import geometric_mean

from popcorn_kit.check import evaluate
from popcorn_kit.check.official import time_scored
from popcorn_kit.compare.conditions import Conditions
from popcorn_kit.compare.rounds import SideFailedError, sample_rounds
from popcorn_kit.findings import Finding
from popcorn_kit.options import Options
from popcorn_kit.records import Result
from popcorn_kit.speedup import estimate, typical
from popcorn_kit.submission import Submission
from popcorn_kit.tune.plan import Plan
from popcorn_kit.tune.statuses import failed_trial
from popcorn_kit.tunings import Finalist, Objective, Settings, Trial

FINALISTS = 3


@dataclass(frozen=True)
class Contender:
    knobs: Settings
    submission: Submission
    result: Result


class BaseFailedError(Exception):
    def __init__(self, findings: Sequence[Finding]) -> None:
        self.findings = findings


@dataclass(frozen=True)
class Final:
    options: Options
    plan: Plan
    objective: Objective
    conditions: Conditions
    disqualify: Callable[[Trial], None]

    def hold(
        self,
        base: Contender,
        base_us: Sequence[float],
        ranked: Iterable[tuple[Settings, Submission]],
    ) -> list[tuple[Contender, Finalist]]:
        """The fastest first. A variant that fails now makes way for the next one."""
        qualified, field = self._qualified(ranked), [base]
        while len(field := [*field, *islice(qualified, FINALISTS + 1 - len(field))]) > 1:
            try:
                return self._race(field)
            except SideFailedError as failure:
                if failure.side == 0:
                    raise BaseFailedError(failure.findings) from None
                self.disqualify(failed_trial(field.pop(failure.side).knobs, failure.findings))
        return [(base, Finalist(base.knobs, tuple(base_us)))]

    def _qualified(self, ranked: Iterable[tuple[Settings, Submission]]) -> Iterator[Contender]:
        official_only = self.plan.official_only
        for knobs, submission in ranked:
            result = evaluate(
                submission, self.options, time_scored, official_only=official_only, narrow=False
            )
            if result.gate(official_only) == "pass":
                yield Contender(knobs, submission, result)
            else:
                causes = [each for each in result.findings if each.effect != "warn"]
                self.disqualify(failed_trial(knobs, causes))

    def _race(self, field: Sequence[Contender]) -> list[tuple[Contender, Finalist]]:
        options = replace(
            self.options, progress=lambda text: self.options.progress(f"final: {text}")
        )
        submissions, objective = [each.submission for each in field], self.objective
        rounds = sample_rounds(
            submissions, options, self.plan.rounds, self.conditions, objective.cases
        )
        # By contender, then by round, then by case.
        times = [
            [[typical(case.sides_us[side]) for case in cases] for cases in rounds]
            for side in range(len(field))
        ]

        def finalist(side: int) -> Finalist:
            gains = list(map(objective.speedup, times[0], times[side]))
            speedup = estimate(gains, [1] * len(gains)) if side else None
            by_case = tuple(map(geometric_mean, zip(*times[side], strict=True)))
            return Finalist(field[side].knobs, by_case, speedup)

        placed = [(contender, finalist(side)) for side, contender in enumerate(field)]
        return sorted(placed, key=lambda pair: -(pair[1].speedup.value if pair[1].speedup else 1))
