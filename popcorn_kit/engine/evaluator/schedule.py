"""The official verdict and the score, from a folder's own evaluator."""

import secrets
from dataclasses import replace

from popcorn_kit.engine.evaluator.phase import run_phase, timed_phase
from popcorn_kit.engine.result_builder import ResultBuilder
from popcorn_kit.engine.session import Session
from popcorn_kit.model import protocol as p
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.result import Benchmark


def run_phases(session: Session, builder: ResultBuilder, is_timed: bool) -> None:
    """Run the server's ranked phases. The secret run has only the tests, unless under --exact."""
    problem, is_exact = session.problem, builder.options.build == "exact"
    cases = {"test": problem.tests}
    if is_timed and not session.interpreted:
        cases |= {"benchmark": problem.scored, "leaderboard": problem.scored}
    secret = secrets.randbelow(2**31)
    phases: list[tuple[str, int | None]] = [(mode, None) for mode in cases]
    phases += [(mode, secret) for mode in cases if is_exact or mode == "test"]
    for number, (mode, seed) in enumerate(phases):
        builder.phase = mode if seed is None else f"secret {mode}"
        builder.options.progress(
            f"{builder.submission.path}: the evaluator's {builder.phase} phase"
        )
        # The server warms up before every phase, but the first warm-up's builds serve them all.
        warms_up = number == 0 or is_exact
        if (mode, seed) == ("leaderboard", None):
            with session.client.exclusive("cpu"):
                times = timed_phase(session, mode, cases[mode], warms_up)
            builder.benchmarks = [Benchmark(spec, (), True, 0, reported=t) for spec, t in times]
        else:
            run_phase(session, mode, cases[mode], seed, warms_up)
        if mode != "benchmark":
            builder.cases_run += len(cases[mode])
    builder.phase = None


def try_direct_call(session: Session, builder: ResultBuilder) -> None:
    """Try calling the submission without the evaluator, as the strict checks must.

    The evaluator has passed this case, so an exception means that the kit calls it wrongly.
    """
    if session.why_not_callable is None:
        response = session.run(p.UncheckedCall(session.problem.tests[0]))
        raised = [each for each in response.findings if each.code == "exception"]
        builder.add(each for each in response.findings if each not in raised)
        if raised:
            message = f"The kit cannot call the file as the evaluator does. {raised[0].message}"
            session.why_not_callable = Finding("check-skipped", message, "not-run")
    if reason := session.why_not_callable:
        message = f"The strict checks were left out. {reason.message}"
        builder.add([replace(reason, code="check-skipped", message=message, effect="warn")])
