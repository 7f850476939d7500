"""Time every benchmark case, beside PyTorch and the hardware's floors."""

from functools import partial
from pathlib import Path

from popcorn_kit.check import evaluate
from popcorn_kit.check.ledger import Ledger
from popcorn_kit.check.official import stand_in, time_case
from popcorn_kit.options import Options
from popcorn_kit.protocol import Subject
from popcorn_kit.records import Result
from popcorn_kit.session import Session
from popcorn_kit.submission import read_submission


def bench(path: Path, options: Options | None = None, *, with_compile: bool = True) -> Result:
    """A full check, with all the benchmark cases in place of the scored ones."""
    options = options or Options()
    timer = partial(_time_all, with_compile=with_compile)
    return evaluate(read_submission(path, options.problem), options, timer)


def _time_all(session: Session, ledger: Ledger, with_compile: bool) -> bool:
    problem = session.problem
    ledger.add(session.skipped(problem.unscored))
    cases = session.runnable(problem.benchmarks) or stand_in(session)
    # The scored cases first: they alone bear on the official verdict.
    for case in sorted(cases, key=lambda case: case.spec not in problem.scored):
        ledger.official = case.spec in problem.scored and not problem.evaluator
        rivals: list[Subject] = ["eager", "compile"] if with_compile else ["eager"]
        if session.link.on_gpu:
            rivals += ["empty", "read"]
            # A copy is no yardstick for a kernel that hardly writes.
            rivals += ["copy"] if case.written_bytes > case.read_bytes / 100 else []
        if not time_case(session, ledger, case, rivals):
            return False
    order = [*problem.benchmarks, *problem.tests]
    ledger.benchmarks.sort(key=lambda benchmark: order.index(benchmark.spec))
    return True
