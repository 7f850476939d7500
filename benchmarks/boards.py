"""Upstream's boards: the verdict, the time for an edit, and the kit's score against eval.py's.

    python -m benchmarks.boards REFERENCE_KERNELS/problems [NAME[=FILE] ...] [--ranked] [--watch]

The submission is the board's own reference, unless a file is named. An edit is one check in a
worker that was started beforehand, as under --watch, and after the measurements that only a first
check makes. --ranked also runs the evaluator's leaderboard phase, which is where --exact takes its
score from. --watch instead times edits of the CUDA starter through `pk check --watch`.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.loop import watched_edits
from popcorn_kit import catalog
from popcorn_kit.check import check
from popcorn_kit.engine.evaluator.phase import timed_phase
from popcorn_kit.engine.session import open_session
from popcorn_kit.engine.steps import StoppedError
from popcorn_kit.engine.timing.samples import time_baseline, timed_cases
from popcorn_kit.model import protocol as p
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.result import Result
from popcorn_kit.model.stats import RANKINGS
from popcorn_kit.options import Options
from popcorn_kit.render.coverage import coverage_line
from popcorn_kit.scaffold import scaffold
from popcorn_kit.source.problem import Problem, find_problem
from popcorn_kit.source.submission import read_submission
from popcorn_kit.targets.spare_workers import SpareWorkers
from popcorn_kit.watch import UPSTREAM_IMPORTS


@dataclass
class Stopwatch:
    """Adds up the time of each stage from the progress messages, and enforces a limit."""

    limit: float
    started: float = field(default_factory=time.monotonic)
    seconds: Counter[str] = field(default_factory=Counter)
    stage: str = "start"

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def progress(self, message: str) -> None:
        self.seconds[self.stage] += self.elapsed - self.seconds.total()  # type: ignore[assignment]
        self.stage = message.rpartition(".py: ")[2].partition(",")[0]

    def checkpoint(self) -> None:
        if self.elapsed > self.limit:
            raise TimeoutError(f"stopped after {self.limit:g} s, in: {self.stage}")


def first_measurements(file: Path, problem: Problem, arguments: argparse.Namespace) -> float:
    """Size the cases and time the reference, as a first check does. Return the seconds taken."""
    options, context = Options(str(problem.location)), limited(arguments.limit)
    submission = read_submission(file, options.problem).only(arguments.case)
    with suppress(StoppedError), open_session(submission, options, context) as session:
        session.load()
        session.require_direct_calls()
        started = time.monotonic()
        session.sizes.cases(submission.problem.judged)
        cases = timed_cases(session) if arguments.bench else []
        for case in cases:
            time_baseline(session, case, "eager")
        seconds = time.monotonic() - started
        for case in cases:  # a check reuses only a time that a second one has confirmed
            time_baseline(session, case, "eager")
        return seconds
    return 0


def timed_check(file: Path, problem: Problem, arguments: argparse.Namespace) -> tuple[Result, str]:
    with SpareWorkers(None) as spares:
        spares.fill_to(1, UPSTREAM_IMPORTS)
        worker = spares.take()
        worker.send(p.Inspect(()))  # any reply shows that it is ready
        worker.receive(60)
        watch, ready = Stopwatch(arguments.limit), [worker]
        options = Options(str(problem.location))
        context = RunContext(
            progress=watch.progress,
            checkpoint=watch.checkpoint,
            spares=argparse.Namespace(
                device=None, take=lambda: ready.pop() if ready else spares.take()
            ),
        )
        result = check(file, options, bench=arguments.bench, cases=arguments.case, context=context)
    watch.progress("")
    stages = ", ".join(f"{name} {s:.1f}" for name, s in watch.seconds.most_common(4))
    return result, f"{watch.elapsed:.1f} s ({stages})"


def limited(limit: float) -> RunContext:
    return RunContext(checkpoint=Stopwatch(limit).checkpoint)


def against_evaluator(file: Path, problem: Problem, ours: Result, limit: float) -> str:
    specs, options = [each.spec for each in ours.benchmarks], Options(str(problem.location))
    with open_session(read_submission(file, options.problem), options, limited(limit)) as session:
        session.load()
        try:
            with session.client.sharing.exclusive():
                theirs = [each.mean_us for _, each in timed_phase(session, "leaderboard", specs)]
        except StoppedError as stop:
            return stop.findings[0].message
        except TimeoutError:
            return f"the evaluator was stopped after {limit:g} s"
    means, combine = [each.mean_us for each in ours.benchmarks], RANKINGS[problem.ranking_by]
    by_case = " ".join(f"{a / b:.3f}" for a, b in zip(means, theirs, strict=True))
    kit, board = combine(means), combine(theirs)
    return f"{kit:,.2f} against {board:,.2f} µs: {kit / board:.3f} (by case {by_case})"


def measure(name: str, folder: Path, arguments: argparse.Namespace) -> str:
    name, _, given = name.partition("=")
    problem = find_problem(name)
    if arguments.watch:
        file, kernel = scaffold(problem, "cuda", folder / "starter.py", force=True)
        times = watched_edits(file, kernel)
        return f"median {statistics.median(times):.2f} s, longest {max(times):.2f} s"
    file = Path(given) if given else scaffold(problem, "torch", folder / "k.py", force=True)[0]
    first = first_measurements(file, problem, arguments)
    result, edit = timed_check(file, problem, arguments)
    found = {each.code: each for each in result.findings}
    notes = " ".join(f"[{code}] {f.message} {f.detail[:200]!r}" for code, f in found.items())
    cells = [f"{result.verdict}: {result.coverage and coverage_line(result.coverage)}", edit]
    cells.append(f"sizes and baselines {first:.1f} s")
    if arguments.ranked and result.benchmarks:
        cells.append(against_evaluator(file, problem, result, arguments.limit))
    return " | ".join([*cells, f"{notes} {result.clock_note or ''}".strip()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout")
    parser.add_argument("names", nargs="*", metavar="NAME[=FILE]", help="default: every problem")
    parser.add_argument("--ranked", action="store_true")
    parser.add_argument("--watch", action="store_true")
    parser.add_argument("--no-bench", dest="bench", action="store_false")
    parser.add_argument("--case", action="append", default=[])
    parser.add_argument("--limit", type=float, default=1200, help="seconds for one check or phase")
    arguments = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["POPCORN_KIT_HOME"] = f"{folder}/home"
        added = catalog.add(arguments.checkout).problems
        for name in arguments.names or [problem.name for problem in added]:
            try:
                row = measure(name, Path(folder), arguments)
            except TimeoutError as error:
                row = str(error)
            print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
