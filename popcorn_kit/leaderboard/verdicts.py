"""From what the server tells to a verdict. A pass needs proof: the status `succeeded` is none."""

from collections.abc import Sequence
from dataclasses import replace

from popcorn_kit.leaderboard.failures import meaning_of
from popcorn_kit.leaderboard.logs import cases_in, stray_lines
from popcorn_kit.leaderboard.replies import (
    Detail,
    Evaluation,
    Full,
    JobState,
    LogEntries,
    PolledRun,
)
from popcorn_kit.model.job import Job, Phase

_RANKED = ("test", "benchmark", "leaderboard")
_BAD_ENDS = {
    "failed": "The job failed",
    "timed_out": "The job ran past the server's limit of 30 minutes",
    "hacked": "kernelguard has marked it as hacked",
}
# `done` is set a moment before the last status, so it can come with any of these.
_SOUND = {
    None: "running",
    "initial": "accepted",
    "pending": "waiting for a runner",
    "running": "running",
    "succeeded": "ending",
}
_EXITS = {
    110: "met a CUDA error",
    111: "could not report its results",
    113: "could not read the board's cases",
    114: "ran past the board's time limit",
}
_NO_RUN = "The runner failed or the job was cancelled, so there is no result. Submit it again."


def from_detail(job: Job, detail: Detail) -> Job:
    state = detail.job or JobState()
    runs = sorted(detail.runs, key=_order)
    phases = tuple(_phase(run.mode, run.passed, run.result, run.secret) for run in runs)
    gpu = job.gpu or next((run.runner for run in runs if run.runner), None)
    job = replace(job, gpu=gpu, phases=phases)
    if not detail.done and state.status not in _BAD_ENDS:
        return replace(job, verdict="pending", reason=_SOUND.get(state.status) or f"{state.status}")
    # Only now: the first runs of a ranked job look like a whole test.
    job = replace(job, mode=job.mode or _mode_of(phases))
    if state.status not in _SOUND:
        ending = _BAD_ENDS.get(state.status or "", f"The job ended as {state.status!r}")
        told = meaning_of(state.error or "") or _sentence(ending, state.error)
        seen = _failure_in(phases) if state.status == "failed" else None
        return replace(job, verdict="fail", reason=seen or told)
    job = _judged(job)
    if job.verdict != "pass" or job.mode != "leaderboard":
        return job
    score = next(run.score for run in runs if run.mode == "leaderboard" and not run.secret)
    if score is None:
        return replace(
            job, verdict="fail", reason="The ranked run has no score, so it cannot rank."
        )
    return replace(job, score_us=score * 1e6)


def from_events(job: Job, full: Full) -> Job:
    if not full.success:
        reason = _sentence("The server could not run it", full.error)
        return replace(job, verdict="fail", reason=reason)
    return _judged(replace(job, phases=tuple(_logged(*pair) for pair in full.runs.items())))


def _judged(job: Job) -> Job:
    reason = _failure_in(job.phases) or _gap_in(job)
    return replace(job, verdict="fail" if reason else "pass", reason=reason or "")


def _gap_in(job: Job) -> str | None:
    if not job.phases:
        return _NO_RUN
    have = {(phase.name.partition(".")[0], phase.secret) for phase in job.phases}
    is_ranked = job.mode == "leaderboard"
    for secret in (False, True) if is_ranked else (False,):
        for name in _RANKED if is_ranked else (job.mode,):
            if (name, secret) not in have:
                which = f"{'secret' if secret else 'public'} {name}"
                return (
                    f"The server has no {which} run of it, so it does not count. Submit it again."
                )
    return None


def _failure_in(phases: Sequence[Phase]) -> str | None:
    phase = next((each for each in phases if not each.passed), None)
    if phase is None:
        return None
    if phase.secret:
        return (
            f"The secret {phase.name} run failed, so it does not rank. That run has other seeds, "
            "and the server shows nothing of it: `pk check` tries other seeds too."
        )
    wrong = sum(case.status == "fail" for case in phase.cases)
    if wrong:
        return f"The {phase.name} run failed on {wrong} of {len(phase.cases)} cases."
    if phase.exit_code is not None:
        other = f"ended with exit code {phase.exit_code}" if phase.exit_code else "did not pass"
        return f"The {phase.name} run {_EXITS.get(phase.exit_code, other)}."
    flags = "--mode test" if phase.name == "test" else "--mode benchmark --logs"
    return (
        f"The {phase.name} run failed, crashed or timed out, and the server keeps the cause to "
        f"itself. A submission with `{flags}` gets its logs."
    )


def _phase(name: str, passed: bool, log: LogEntries, secret: bool = False) -> Phase:
    cases = cases_in(log)
    passed = passed and all(case.status == "pass" for case in cases)
    return Phase(name, passed, secret, cases, remarks=tuple(stray_lines(log)))


def _logged(name: str, evaluation: Evaluation) -> Phase:
    process = evaluation.run or evaluation.compilation
    if process is None:
        return Phase(name, False)
    # A crash after the last case leaves `passed` true, and yet a ranked run gets no score.
    phase = _phase(name, process.passed and process.success, process.result)
    return replace(phase, exit_code=process.exit_code, stdout=process.stdout, stderr=process.stderr)


def _mode_of(phases: Sequence[Phase]) -> str | None:
    names = {phase.name.partition(".")[0] for phase in phases}
    if len(names) > 1 or any(phase.secret for phase in phases):
        return "leaderboard"
    return next(iter(names), None)


def _order(run: PolledRun) -> tuple[bool, int, int, str]:
    stage = _RANKED.index(run.mode) if run.mode in _RANKED else len(_RANKED)
    return run.secret, stage, len(run.mode), run.mode


def _sentence(opening: str, words: str | None) -> str:
    return f"{opening}: {words.strip()[:4000]}" if words else f"{opening}."
