"""Running a folder's whole evaluator, whose verdict and score are then the official ones."""

import secrets
from dataclasses import replace

from popcorn_kit.base.cuda.source_text import uses_cuda
from popcorn_kit.engine.evaluator.phase import run_phase, timed_phase
from popcorn_kit.engine.explain.requirements import no_gpu
from popcorn_kit.engine.result_builder import ResultBuilder
from popcorn_kit.engine.session import Session, StoppedError
from popcorn_kit.model import protocol as p
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.result import Benchmark


def run_evaluator(session: Session, builder: ResultBuilder, is_timed: bool) -> None:
    """Run the phases. If this machine cannot, the kit's own calls may still find a failure."""
    if not session.client.on_gpu and _needs_gpu(session):
        if reason := session.why_not_callable:
            raise StoppedError(
                [no_gpu(session.client) if reason.code == "check-skipped" else reason]
            )
        message = (
            "The whole evaluator needs a GPU, so the verdict is that of its test function on the "
            "cases that fit here."
        )
        builder.add([Finding("check-skipped", message, "warn")])
        return
    try:
        _run_phases(session, builder, is_timed)
    except StoppedError as stop:
        if any(each.effect == "fail" for each in stop.findings) or session.why_not_callable:
            raise
        builder.add(stop.findings)
    else:
        builder.official, builder.has_evaluators_verdict = False, True
        _try_direct_call(session, builder)
    builder.phase = None


def _needs_gpu(session: Session) -> bool:
    """Whether the evaluator or the file does. The evaluator's own processes have no emulator."""
    problem = session.problem
    assert problem.evaluator is not None
    return session.emulates or uses_cuda(problem.files[problem.evaluator.main].read_bytes())


def _run_phases(session: Session, builder: ResultBuilder, is_timed: bool) -> None:
    """Run the server's ranked phases. The secret run has only the tests, unless under --exact."""
    problem, is_exact = session.problem, builder.options.build == "exact"
    cases = {"test": problem.selected(problem.tests) or (() if is_timed else problem.judged)}
    if is_timed:
        cases |= {"benchmark": problem.timed, "leaderboard": problem.timed}
    secret = secrets.randbelow(2**31)
    phases: list[tuple[str, int | None]] = [(mode, None) for mode in cases]
    phases += [(mode, secret) for mode in cases if is_exact or mode == "test"]
    for number, (mode, seed) in enumerate(each for each in phases if cases[each[0]]):
        builder.phase = mode if seed is None else f"secret {mode}"
        builder.options.progress(
            f"{builder.submission.path}: the evaluator's {builder.phase} phase"
        )
        # The server warms up before every phase, but the first warm-up's builds serve them all.
        warms_up = number == 0 or is_exact
        if (mode, seed) == ("leaderboard", None):
            with session.client.exclusive("cpu"):
                times = timed_phase(session, mode, cases[mode], warms_up)
            builder.benchmarks = [
                Benchmark(spec, (), spec in problem.scored, 0, reported=reported)
                for spec, reported in times
            ]
            builder.has_evaluators_times = True
        else:
            run_phase(session, mode, cases[mode], seed, warms_up)
        if mode != "benchmark":
            builder.cases_run += len(cases[mode])


def _try_direct_call(session: Session, builder: ResultBuilder) -> None:
    """Try calling the submission without the evaluator, as the strict checks must.

    The evaluator has passed this case, so an exception means that the kit calls it wrongly.
    """
    if session.why_not_callable is None and (spec := session.first_runnable()):
        response = session.run(p.UncheckedCall(spec))
        raised = [each for each in response.findings if each.code == "exception"]
        builder.add(each for each in response.findings if each not in raised)
        if raised:
            message = f"The kit cannot call the file as the evaluator does. {raised[0].message}"
            session.why_not_callable = Finding("check-skipped", message, "not-run")
    if reason := session.why_not_callable:
        message = f"The strict checks were left out. {reason.message}"
        builder.add([replace(reason, code="check-skipped", message=message, effect="warn")])
