"""Running a folder's whole evaluator, whose verdict and score are then the official ones."""

import secrets
from collections.abc import Sequence
from functools import partial

from popcorn_kit.engine.evaluator.phase import run_phase, timed_phase
from popcorn_kit.engine.log import Log
from popcorn_kit.engine.session import Session
from popcorn_kit.engine.steps import Kind, Outcome, Plan, Step
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.result import Benchmark


def phases(session: Session, is_timed: bool) -> Plan[Outcome]:
    """The server's ranked phases, up to the first that does not pass. Return the last outcome."""
    problem, is_exact = session.problem, session.client.options.build == "exact"
    cases = {"test": problem.selected(problem.tests) or (() if is_timed else problem.judged)}
    if is_timed:
        cases |= {"benchmark": problem.timed, "leaderboard": problem.timed}
    seeds = (None, secrets.randbelow(2**31))
    # The secret run's benchmark phase would only repeat a part of its leaderboard phase.
    runs = [
        (mode, seed)
        for seed in seeds
        for mode, specs in cases.items()
        if specs and (is_exact or (mode, seed) != ("benchmark", seeds[1]))
    ]
    outcome = Outcome()
    for number, (mode, seed) in enumerate(runs):
        kind: Kind = "public" if seed is None else "secret"
        # The server warms up before every phase, but the first warm-up's builds serve them all.
        phase = partial(_phase, session, mode, cases[mode], seed, warms_up=number == 0 or is_exact)
        if not (outcome := (yield Step(kind, phase, cases[mode], is_official=True))).passed:
            break
    return outcome


def why_direct_call_fails(session: Session, log: Log) -> Plan[Finding | None]:
    """A finding if a direct call raises on a case that the evaluator has passed."""
    passed = [spec for spec in session.problem.judged if log.has_passed("public", spec)]
    for case in session.sizes.fitting(passed, session.sizes.limit())[:1]:
        for failure in (yield Step("diagnosis", p.UncheckedCall(case.spec))).failures:
            if failure.code == "exception":
                message = f"The kit cannot call the file as the evaluator does. {failure.message}"
                return Finding("check-skipped", message, "not-run")
    return None


def _phase(
    session: Session, mode: str, specs: Sequence[Spec], seed: int | None, warms_up: bool
) -> Outcome:
    client, times = session.client, []
    client.phase = mode if seed is None else f"secret {mode}"
    session.announce(f"the evaluator's {client.phase} phase")
    if (mode, seed) == ("leaderboard", None):
        times = timed_phase(session, mode, specs, warms_up)
    else:
        run_phase(session, mode, specs, seed, warms_up)
    client.phase = None
    scored = session.problem.scored
    return Outcome(benchmarks=tuple(Benchmark(s, (), s in scored, 0, reported=r) for s, r in times))
