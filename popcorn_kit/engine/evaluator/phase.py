"""One phase of an evaluator, with a cause for every way in which it can fail."""

import re
from collections.abc import Sequence
from dataclasses import replace

from popcorn_kit.engine.evaluator.logs import ResultLog, case_line
from popcorn_kit.engine.evaluator.tracebacks import fault_in
from popcorn_kit.engine.explain import faults
from popcorn_kit.engine.explain.requirements import (
    matches_leaderboard_gpu,
    missing_dependency,
    no_gpu,
    problem_fault,
)
from popcorn_kit.engine.session import Session, StoppedError
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, with_secret
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.result import Reported
from popcorn_kit.options import DEFAULT_TIMEOUT

_GOOD_ENDS = (0, 112)  # the second is a failed check
_NO_REFERENCE = ("cannot import name 'ref_kernel'", "No module named 'reference'")
_NO_GPU = re.compile(
    r"\b(?:no|not|requires?)\b[^\n]{0,40}\b(?:CUDA|GPU|NVIDIA)|CUDA[^\n]{0,20}\bnot\b",
    re.IGNORECASE,
)


def run_phase(
    session: Session,
    mode: str,
    specs: Sequence[Spec],
    secret: int | None = None,
    warms_up: bool = False,
) -> ResultLog:
    """The log of a phase that has passed. Any other end raises StoppedError."""
    evaluator, client = session.problem.evaluator, session.client
    assert evaluator is not None
    timeout = client.options.timeout
    phase = p.RunPhase(
        evaluator.main,
        evaluator.slot,
        mode,
        "".join(f"{case_line(spec)}\n" for spec in specs),
        evaluator.timeouts[mode] if timeout == DEFAULT_TIMEOUT else timeout,
        evaluator.seed if secret is None else secret,
        client.gpu_count if evaluator.world_size else None,
        warms_up,
    )
    ended = _run(session, phase)
    log = ResultLog.read(ended.text, specs)
    if log.check == "pass" and ended.status in _GOOD_ENDS:
        return log
    case = log.first_unpassed()
    client.case = with_secret(case, phase.seed) if case and phase.seed else case
    if log.failures() or log.check == "fail":
        excuse = _excuse(session, phase, ended, log)
        raise StoppedError([excuse or _refusal(phase, log, secret is not None, client.case)])
    raise StoppedError(_breakdown(session, phase, ended, log))


def timed_phase(
    session: Session, mode: str, specs: Sequence[Spec], warms_up: bool = False
) -> list[tuple[Spec, Reported]]:
    times = run_phase(session, mode, specs, warms_up=warms_up).times()
    if times is None:
        message = f"The evaluator's {mode} phase passed, but gave no time above zero for a case."
        raise StoppedError([Finding("problem-error", f"{message} There is no score.", "not-run")])
    return times


def mean_times(session: Session, specs: Sequence[Spec]) -> list[float]:
    """One for each case, for a problem that the kit's own timer cannot call."""
    times = timed_phase(session, "benchmark", specs)
    if len(times) < len(specs):
        times = [timed_phase(session, "benchmark", [spec])[0] for spec in specs]
    return [reported.mean_us for _, reported in times]


def _run(session: Session, phase: p.RunPhase) -> p.PhaseLog:
    response = session.run(phase)
    if response.observation.phase is None:
        raise StoppedError(list(response.findings))
    return response.observation.phase


def _refusal(phase: p.RunPhase, log: ResultLog, is_secret: bool, case: Spec | None) -> Finding:
    failures = log.failures()
    count = f"{len(failures)} of {len(log.specs)} cases" if failures else "the submission"
    seeds = ", with a secret seed" if is_secret else ""
    message = f"{phase.main} fails {count} in its {phase.mode} phase{seeds}."
    detail = failures[0][1] if failures else log.entries.get("error", "")
    return Finding("evaluator-failed", message, case=case, detail=detail[:1000])


def _excuse(
    session: Session, phase: p.RunPhase, ended: p.PhaseLog, log: ResultLog
) -> Finding | None:
    """Some evaluators catch every error, and log what this machine lacks as a failure."""
    if not session.client.on_gpu and _NO_GPU.search(ended.text):
        return no_gpu(session.client)
    is_suspect = session.problem.needs_custom_kernel and session.why_not_callable
    return (
        session.why_not_callable
        if is_suspect and _control(session, phase, log)[1].check == "fail"
        else None
    )


def _control(session: Session, phase: p.RunPhase, log: ResultLog) -> tuple[p.PhaseLog, ResultLog]:
    """Only if the reference gets through in its place is the submission to blame."""
    session.client.options.progress(f"{session.submission.path}: trying the reference in its place")
    case = log.first_unpassed()
    cases = f"{case_line(case)}\n" if case else phase.cases
    ended = _run(session, replace(phase, cases=cases, is_control=True, warms_up=False))
    return ended, ResultLog.read(ended.text, log.specs)


def _breakdown(
    session: Session, phase: p.RunPhase, ended: p.PhaseLog, log: ResultLog
) -> list[Finding]:
    """The phase reached no verdict. That may be the doing of the problem or of this machine."""
    client, submission, case = session.client, session.submission, session.client.case
    if ended.death:
        cause = ended.death.partition("\n")[0]
        message = f"A process of {phase.main} died in its {phase.mode} phase: {cause}."
        return [Finding("crash", message, line=faults.line_in(ended.death, submission), case=case)]
    if ended.status is None:
        message = (
            f"The {phase.mode} phase of {phase.main} took more than {phase.timeout:g} s and was "
            "killed. Look for an endless loop or an exit, or raise --timeout."
        )
        return [Finding("timeout", message, case=case)]
    fault = _fault_of(phase, ended, log)
    if not fault.by_submission and (lack := missing_dependency(fault, client)):
        return [lack]
    found = faults.from_fault(replace(fault, by_submission=True), client, submission)
    is_plain = found[0].effect != "fail" or (
        fault.by_submission and matches_leaderboard_gpu(client)
    )
    if is_plain or not session.problem.needs_custom_kernel:
        return found
    ended, log = _control(session, phase, log)
    other = _fault_of(phase, ended, log)
    is_unfit = other.message.startswith(_NO_REFERENCE)
    return found if log.check or is_unfit else [problem_fault(other, client)]


def _fault_of(phase: p.RunPhase, ended: p.PhaseLog, log: ResultLog) -> p.Fault:
    if fault := fault_in(ended.stderr, faults.STAGED):
        return fault
    last_words = ended.stderr.strip().rpartition("\n")[2]
    verdict = "after its verdict" if log.check else "without a verdict"
    message = f"{phase.main} ended with status {ended.status} {verdict}. {last_words}"
    return p.Fault(("EvaluatorError",), message, False, (p.Frame(phase.main, 0, "", ""),))
