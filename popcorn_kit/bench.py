"""Time every benchmark case, beside PyTorch and the hardware's floors."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from popcorn_kit.engine.evaluate import evaluate
from popcorn_kit.engine.log import Log
from popcorn_kit.engine.session import Session
from popcorn_kit.engine.steps import Plan
from popcorn_kit.engine.timing.samples import largest_timeable, time_cases, timeable
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.protocol import CaseInfo, Subject
from popcorn_kit.model.result import Result
from popcorn_kit.options import Options
from popcorn_kit.source.submission import read_submission

__all__ = ["Options", "Result", "RunContext", "bench"]


def bench(
    path: str | Path,
    options: Options | None = None,
    *,
    with_compile: bool = True,
    cases: Sequence[str] = (),
    context: RunContext | None = None,
) -> Result:
    """Run the full check, but time all the benchmark cases instead of only the scored ones."""
    path = Path(path)
    options, context = options or Options(), context or RunContext()
    timer = partial(_time_all, with_compile=with_compile)
    return evaluate(read_submission(path, options.problem).only(cases), options, context, timer)


def _time_all(session: Session, log: Log, with_compile: bool) -> Plan[bool]:
    def baselines_of(case: CaseInfo) -> list[Subject]:
        baselines: list[Subject] = ["eager", "compile"] if with_compile else ["eager"]
        if session.client.on_gpu:
            baselines += ["empty", "read"]
            # A copy is a poor baseline for a kernel that writes almost nothing.
            if case.written_bytes > case.read_bytes / 100:
                baselines.append("copy")
        return baselines

    problem = session.problem
    cases = timeable(session, problem.timed if problem.selection else problem.benchmarks)
    # The scored cases go first, since only they affect the official verdict.
    cases.sort(key=lambda case: case.spec not in problem.scored)
    return time_cases(session, log, cases or largest_timeable(session), baselines_of)
