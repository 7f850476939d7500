"""Time every benchmark case, beside PyTorch and the hardware's floors."""

from functools import partial
from pathlib import Path

from popcorn_kit.engine.checks.official import largest_runnable, time_case
from popcorn_kit.engine.evaluate import evaluate
from popcorn_kit.engine.result_builder import ResultBuilder
from popcorn_kit.engine.session import Session
from popcorn_kit.model.protocol import Subject
from popcorn_kit.model.result import Result
from popcorn_kit.options import Options
from popcorn_kit.source.submission import read_submission


def bench(path: Path, options: Options | None = None, *, with_compile: bool = True) -> Result:
    """Run the full check, but time all the benchmark cases instead of only the scored ones."""
    options = options or Options()
    timer = partial(_time_all, with_compile=with_compile)
    return evaluate(read_submission(path, options.problem), options, timer)


def _time_all(session: Session, builder: ResultBuilder, with_compile: bool) -> bool:
    problem = session.problem
    builder.add(session.skipped(problem.unscored))
    cases = session.runnable(problem.benchmarks) or largest_runnable(session)
    # The scored cases go first, since only they affect the official verdict.
    for case in sorted(cases, key=lambda case: case.spec not in problem.scored):
        builder.official = case.spec in problem.scored and not problem.evaluator
        baselines: list[Subject] = ["eager", "compile"] if with_compile else ["eager"]
        if session.client.on_gpu:
            baselines += ["empty", "read"]
            # A copy is a poor baseline for a kernel that writes almost nothing.
            if case.written_bytes > case.read_bytes / 100:
                baselines.append("copy")
        if not time_case(session, builder, case, baselines):
            return False
    order = [*problem.benchmarks, *problem.tests]
    builder.benchmarks.sort(key=lambda benchmark: order.index(benchmark.spec))
    return True
