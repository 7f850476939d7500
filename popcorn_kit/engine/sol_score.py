"""SOL-ExecBench's score of a result, where its baseline and its bound are known."""

import statistics
from typing import TYPE_CHECKING

from popcorn_kit.model.execbench import sol_score
from popcorn_kit.model.job import is_model
from popcorn_kit.model.result import Result, SolScore

if TYPE_CHECKING:
    from popcorn_kit.source.execbench.bounds import Bounds


def sol_score_of(result: Result, bounds: "Bounds") -> SolScore:
    here = result.environment
    if bounds.why_none:
        return SolScore(why_none=bounds.why_none)
    if not (here and any(is_model(here.name, gpu) for gpu in bounds.gpus)):
        return SolScore(why_none=f"its baseline and bound are for the {' or '.join(bounds.gpus)}")
    if result.score_us is None:
        return SolScore(why_none="it needs a time for every workload")
    times = (each.mean_us for each in result.benchmarks if each.scored)
    cases = tuple(sol_score(t, *given) for t, given in zip(times, bounds.times_us, strict=True))
    return SolScore(statistics.fmean(cases), cases)
