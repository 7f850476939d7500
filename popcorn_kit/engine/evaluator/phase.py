"""Running one phase of an evaluator, and finding the cause if it fails."""

import re
from collections.abc import Sequence
from dataclasses import replace

from popcorn_kit.engine.evaluator.logs import ResultLog, case_line
from popcorn_kit.engine.evaluator.tracebacks import fault_in
from popcorn_kit.engine.explain import external_faults, faults
from popcorn_kit.engine.explain.requirements import (
    matches_leaderboard_gpu,
    missing_dependency,
    no_gpu,
    problem_fault,
)
from popcorn_kit.engine.session import Session
from popcorn_kit.engine.steps import StoppedError
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec, with_secret
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.result import Reported

_NORMAL_EXIT_CODES = (0, 112)  # an evaluator exits with 112 after a failed check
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
    """Run a phase and return its log. Raise StoppedError unless it passes."""
    evaluator, client = session.problem.evaluator, session.client
    assert evaluator is not None
    phase = p.RunPhase(
        evaluator.main,
        evaluator.slot,
        mode,
        "".join(f"{case_line(spec)}\n" for spec in specs),
        client.timeout if client.options.has_timeout else evaluator.timeouts[mode],
        evaluator.seed if secret is None else secret,
        client.gpu_count if evaluator.world_size else None,
        warms_up,
    )
    ended = _run(session, phase)
    log = ResultLog.read(ended.text, specs)
    if log.check == "pass" and ended.status in _NORMAL_EXIT_CODES:
        return log
    case = log.first_unpassed()
    client.case = with_secret(case, phase.seed) if case and phase.seed else case
    if log.failures() or log.check == "fail":
        external = _cause_outside_submission(session, phase, ended, log)
        raise StoppedError([external or _failed_check(phase, log, secret is not None, client.case)])
    raise StoppedError(_explain_no_verdict(session, phase, ended, log))


def timed_phase(
    session: Session, mode: str, specs: Sequence[Spec], warms_up: bool = False
) -> list[tuple[Spec, Reported]]:
    times = run_phase(session, mode, specs, warms_up=warms_up).times()
    if times is None:
        message = f"The evaluator's {mode} phase passed, but gave no time above zero for a case."
        raise StoppedError([Finding("problem-error", f"{message} There is no score.", "not-run")])
    return times


def _run(session: Session, phase: p.RunPhase) -> p.PhaseLog:
    outcome = session.run(phase)
    if outcome.observation.phase is None:
        raise StoppedError(list(outcome.findings))
    return outcome.observation.phase


def _failed_check(phase: p.RunPhase, log: ResultLog, is_secret: bool, case: Spec | None) -> Finding:
    failures = log.failures()
    count = f"{len(failures)} of {len(log.specs)} cases" if failures else "the submission"
    seeds = ", with a secret seed" if is_secret else ""
    message = f"{phase.main} fails {count} in its {phase.mode} phase{seeds}."
    detail = failures[0][1] if failures else log.entries.get("error", "")
    return Finding("evaluator-failed", message, case=case, detail=detail[:1000])


def _cause_outside_submission(
    session: Session, phase: p.RunPhase, ended: p.PhaseLog, log: ResultLog
) -> Finding | None:
    """Why a logged failure is not the submission's fault, or None if it is.

    Some evaluators catch every error, so they log what this machine lacks as a failed check.
    """
    if not session.client.on_gpu and _NO_GPU.search(ended.text):
        return no_gpu(session.client)
    reason = session.route().why_not_callable
    may_be_problems_fault = session.problem.needs_custom_kernel and reason
    if may_be_problems_fault and _run_on_reference(session, phase, log)[1].check == "fail":
        return reason
    return None


def _run_on_reference(
    session: Session, phase: p.RunPhase, log: ResultLog
) -> tuple[p.PhaseLog, ResultLog]:
    """Rerun the phase on the reference. The submission is to blame only if the reference passes."""
    session.client.context.progress(f"{session.submission.path}: trying the reference in its place")
    case = log.first_unpassed()
    cases = f"{case_line(case)}\n" if case else phase.cases
    ended = _run(session, replace(_as_control(phase), cases=cases))
    return ended, ResultLog.read(ended.text, log.specs)


def _as_control(phase: p.RunPhase) -> p.RunPhase:
    return replace(phase, is_control=True, warms_up=False)


def _explain_no_verdict(
    session: Session, phase: p.RunPhase, ended: p.PhaseLog, log: ResultLog
) -> list[Finding]:
    """Findings for a phase that broke down. The problem or this machine may be the cause."""
    client, submission = session.client, session.submission
    case = client.case
    if blameless := external_faults.of_phase(ended, phase.main):
        return [blameless]
    if ended.death:
        cause = ended.death.partition("\n")[0]
        message = f"A process of {phase.main} died in its {phase.mode} phase: {cause}."
        return [submission.at(faults.line_in(ended.death), Finding("crash", message, case=case))]
    if ended.status is None:
        has_reference = session.route().why_not_callable is None
        if has_reference and _run(session, _as_control(phase)).status is None:
            message = (
                f"The {phase.mode} phase of {phase.main} takes more than {phase.timeout:g} s on "
                "this machine even with the reference as the submission. Raise --timeout."
            )
            return [Finding("problem-error", message, "not-run")]
        message = (
            f"The {phase.mode} phase of {phase.main} took more than {phase.timeout:g} s and was "
            "killed. Look for an endless loop or an exit, or raise --timeout."
        )
        return [Finding("timeout", message, case=case)]
    fault = _fault_of(phase, ended, log)
    if not fault.by_submission and (dependency := missing_dependency(fault, client)):
        return [dependency]
    found = faults.from_fault(replace(fault, by_submission=True), client, submission)
    is_cause_clear = found[0].effect != "fail" or (
        fault.by_submission and matches_leaderboard_gpu(client)
    )
    if is_cause_clear or not session.problem.needs_custom_kernel:
        return found
    ended, log = _run_on_reference(session, phase, log)
    control_fault = _fault_of(phase, ended, log)
    has_no_reference = control_fault.message.startswith(_NO_REFERENCE)
    return found if log.check or has_no_reference else [problem_fault(control_fault, client)]


def _fault_of(phase: p.RunPhase, ended: p.PhaseLog, log: ResultLog) -> p.Fault:
    if fault := fault_in(ended.stderr, faults.STAGED):
        return fault
    last_line = ended.stderr.strip().rpartition("\n")[2]
    verdict = "after its verdict" if log.check else "without a verdict"
    message = f"{phase.main} ended with status {ended.status} {verdict}. {last_line}"
    return p.Fault(("EvaluatorError",), message, False, (p.Frame(phase.main, 0, "", ""),))
