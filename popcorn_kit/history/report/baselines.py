"""PyTorch's times and the floors. They depend on the GPU, so all entries of a table share them."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from popcorn_kit.model.cases import format_spec
from popcorn_kit.model.result import Benchmark, Floor, Result
from popcorn_kit.model.stats import RANKINGS


@dataclass(frozen=True)
class CaseBaselines:
    spec: str
    bytes_moved: int
    scored: bool
    rivals_us: dict[str, float]
    floor: Floor | None


@dataclass(frozen=True)
class Baselines:
    """The baselines by case, and combined over the scored cases in the same way as the score."""

    cases: tuple[CaseBaselines, ...]
    eager_us: float | None
    compile_us: float | None
    floor: Floor | None


def baselines(results: Iterable[Result], ranking_by: str) -> Baselines:
    """Take medians over the runs, so that every entry is compared with the same figures."""
    timed: dict[str, list[Benchmark]] = defaultdict(list)
    for result in results:
        for benchmark in result.benchmarks:
            timed[format_spec(benchmark.spec)].append(benchmark)
    cases = sorted(
        (_case_baselines(spec, same) for spec, same in timed.items()), key=lambda c: c.bytes_moved
    )
    scored = [case for case in cases if case.scored]

    def combined(times: Sequence[float | None]) -> float | None:
        known = [time for time in times if time]
        return RANKINGS[ranking_by](known) if known and len(known) == len(times) else None

    eager, compiled = (combined([c.rivals_us.get(n) for c in scored]) for n in ("eager", "compile"))
    floor_us = combined([case.floor.us if case.floor else None for case in scored])
    names = " or ".join(dict.fromkeys(case.floor.name for case in scored if case.floor))
    return Baselines(tuple(cases), eager, compiled, Floor(names, floor_us) if floor_us else None)


def _case_baselines(spec: str, same: Sequence[Benchmark]) -> CaseBaselines:
    times_us = _medians(pair for each in same for pair in each.rivals_us.items())
    floors = _medians((each.floor.name, each.floor.us) for each in same if each.floor)
    floor = max((Floor(*pair) for pair in floors.items()), key=lambda f: f.us, default=None)
    return CaseBaselines(spec, same[0].bytes_moved, same[0].scored, times_us, floor)


def _medians(pairs: Iterable[tuple[str, float]]) -> dict[str, float]:
    values = defaultdict(list)
    for name, value in pairs:
        values[name].append(value)
    return {name: statistics.median(each) for name, each in values.items()}
