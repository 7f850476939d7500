"""The official verdict and the score, from a folder's own evaluator."""

import secrets
from dataclasses import replace

from popcorn_kit import protocol as p
from popcorn_kit.check.ledger import Ledger
from popcorn_kit.evaluator import run_phase, timed_phase
from popcorn_kit.findings import Finding
from popcorn_kit.records import Benchmark
from popcorn_kit.session import Session


def run_phases(session: Session, ledger: Ledger, is_timed: bool) -> None:
    """The server's ranked run. Its secret run is cut down to the tests, unless builds are exact."""
    problem, is_exact = session.problem, ledger.options.build == "exact"
    cases = {"test": problem.tests}
    if is_timed and not session.interpreted:
        cases |= {"benchmark": problem.scored, "leaderboard": problem.scored}
    secret = secrets.randbelow(2**31)
    phases: list[tuple[str, int | None]] = [(mode, None) for mode in cases]
    phases += [(mode, secret) for mode in cases if is_exact or mode == "test"]
    for number, (mode, seed) in enumerate(phases):
        ledger.phase = mode if seed is None else f"secret {mode}"
        ledger.options.progress(f"{ledger.submission.path}: the evaluator's {ledger.phase} phase")
        # All that the server's warm-up leaves behind is still there for the later phases.
        warms_up = number == 0 or is_exact
        if (mode, seed) == ("leaderboard", None):
            with session.link.exclusive("cpu"):
                times = timed_phase(session, mode, cases[mode], warms_up)
            ledger.benchmarks = [Benchmark(spec, (), True, 0, reported=t) for spec, t in times]
        else:
            run_phase(session, mode, cases[mode], seed, warms_up)
        ledger.cases_run += len(cases[mode]) * (mode != "benchmark")
    ledger.phase = None


def try_own_call(session: Session, ledger: Ledger) -> None:
    """The evaluator has got through this case. So if the kit's call raises, it is called amiss."""
    if session.obstacle is None:
        outcome = session.run(p.Bare(session.problem.tests[0]))
        raised = [each for each in outcome.findings if each.code == "exception"]
        ledger.add(each for each in outcome.findings if each not in raised)
        if raised:
            message = f"The kit cannot call the file as the evaluator does. {raised[0].message}"
            session.obstacle = Finding("check-skipped", message, "not-run")
    if session.obstacle:
        message = f"The strict checks were left out. {session.obstacle.message}"
        ledger.add(
            [replace(session.obstacle, code="check-skipped", message=message, effect="warn")]
        )
