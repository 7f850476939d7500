"""Profile a submission: check one case, time it, trace it, and read the counters."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from popcorn_kit.base.files import require_free, write_together
from popcorn_kit.base.paths import make_state_path, state_folder
from popcorn_kit.engine.beside_gpu import emulate
from popcorn_kit.engine.lines import count_lines, countable_case
from popcorn_kit.engine.log import Log
from popcorn_kit.engine.plans.launches import with_own_kernels
from popcorn_kit.engine.profiling import nsight
from popcorn_kit.engine.profiling.advice import advise
from popcorn_kit.engine.profiling.conclusion import conclude
from popcorn_kit.engine.profiling.timeline import typical_call
from popcorn_kit.engine.runner import interruptible, run_plan, running
from popcorn_kit.engine.session import Session
from popcorn_kit.engine.sizes import default_limit
from popcorn_kit.engine.steps import Plan, Step, StoppedError, note
from popcorn_kit.engine.timing.samples import time_case
from popcorn_kit.engine.verdict import result_of
from popcorn_kit.errors import KitError, unusable
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.lines import CountedLines
from popcorn_kit.model.profile import Profile
from popcorn_kit.options import Options
from popcorn_kit.source.submission import Submission, read_submission

__all__ = ["Options", "Profile", "RunContext", "profile"]

_SUFFIXES = {"trace": ".trace.json", "report": ".ncu-rep"}
_CHECKED_SHARE = 1 / 6  # of a case's work


def profile(
    path: str | Path,
    options: Options | None = None,
    *,
    case: str = "scored",
    folder: str | Path | None = None,
    force: bool = False,
    with_counters: bool = True,
    gpu: str | None = None,
    context: RunContext | None = None,
) -> Profile:
    """Profile one case. The trace and the report go to `folder`, or else to the state folder."""
    path = Path(path)
    folder = None if folder is None else Path(folder)
    options, context = (options or Options()).emulating(gpu), context or RunContext()
    submission = read_submission(path, options.problem).for_card(gpu)
    spec = submission.problem.case(case)
    outputs = _output_paths(submission, folder)
    for kind in ("trace", "report") if with_counters else ("trace",):
        require_free(outputs[kind], force or folder is None, "Name another folder with -o")
    log = Log(submission, options, context)
    if submission.flaw:
        log.note(submission.flaw)
        return Profile(result_of(log))
    traced, counted, nsight_run = None, None, nsight.NsightRun()
    with interruptible(log):
        with running(log) as session:
            _load(session, log, spec)
            if session.client.on_gpu:
                spec = _scored_case(session) if case.strip().lower() == "scored" else spec
                traced = run_plan(_trace(session, spec), session, log)
            else:
                counted = run_plan(_check_and_count(session, case), session, log)
        if traced and submission.has_kernels:
            context.progress(f"{path}: counting in the emulator")
            count = partial(_count_beside_gpu, log=log, case=case, traced=spec)
            counted = emulate(log, count, "The lines were not counted.")
        if traced and with_counters:
            context.progress(f"{path}: reading counters")
            nsight_run = nsight.count(submission, options, context, spec)
            log.note(*nsight_run.findings)
    contents = {"trace": traced.trace.encode() if traced else b"", "report": nsight_run.report}
    files = _saved({kind: (outputs[kind], data) for kind, data in contents.items() if data}, log)
    result = result_of(log)
    counted = counted and replace(counted, advice=advise(counted.lines))
    if not (traced and result.environment):
        return Profile(result, conclusion=counted.advice if counted else "", counted=counted)
    (benchmark,) = result.benchmarks
    stages = typical_call(traced.timelines)
    conclusion = conclude(benchmark, stages, nsight_run.counters, result.environment)
    conclusion = f"{conclusion} {counted.advice if counted else ''}".strip()
    return Profile(result, stages, nsight_run.counters, benchmark.floor, conclusion, files, counted)


def _saved(files: dict[str, tuple[Path, bytes]], log: Log) -> dict[str, str]:
    """Write the files, and return their paths by kind. A failure is only a warning."""
    try:
        if any(path.parent == state_folder() / "profiles" for path, _ in files.values()):
            make_state_path("profiles")
        write_together(dict(files.values()))
    except OSError as error:
        log.note(Finding("check-skipped", f"The trace was not saved. {unusable(error)}", "warn"))
        return {}
    return {kind: str(path) for kind, (path, _) in files.items()}


def _output_paths(submission: Submission, folder: Path | None) -> dict[str, Path]:
    if folder and folder.exists() and not folder.is_dir():
        raise KitError(f"{folder} is a file. Name a folder with -o.")
    stem = submission.path.stem if folder else f"{submission.path.stem}-{submission.sha256[:8]}"
    chosen = folder or state_folder() / "profiles"
    return {kind: chosen / f"{stem}{suffix}" for kind, suffix in _SUFFIXES.items()}


def _load(session: Session, log: Log, spec: Spec) -> None:
    session.require_direct_calls()
    if not session.named_case(spec).legal:
        raise KitError(f"That case is not legal. Legal inputs: {session.client.contract.legal}.")
    log.note(*session.load(line_info=True).findings)


def _scored_case(session: Session) -> Spec:
    """The last scored case that runs the file's own kernels, or else the last."""
    scored = session.problem.scored
    fitting = [case.spec for case in session.sizes.fitting(scored[::-1], default_limit())]
    return next(with_own_kernels(session, fitting), scored[-1])


def _check_and_count(session: Session, case: str) -> Plan[CountedLines | None]:
    """Without a GPU: check the case, or a test if it is too large, and count the lines."""
    spec = countable_case(session, case)
    for each in session.sizes.fitting(
        [spec, session.problem.judged[0]], default_limit(_CHECKED_SHARE)
    ):
        outcome = yield Step(
            "public", p.Official(each.spec), (each.spec,), default_limit(_CHECKED_SHARE)
        )
        if outcome.obstacle and outcome.obstacle.code == "case-skipped":
            yield note(explains=(outcome.obstacle,))
            session.restart()
        elif outcome.failures or not session.is_sound:
            return None
        else:  # a result that only the card can judge does not change the counts
            break
    if session.emulates and (counted := count_lines(session, spec)):
        return counted
    message = (
        "None of the file's own lines ran in a kernel. A profile of a library's kernels, such as "
        "torch's or cuBLAS's, needs a GPU."
    )
    yield note(Finding("needs-gpu", message, "not-run", case=spec))
    return None


def _count_beside_gpu(
    session: Session, log: Log, case: str, traced: Spec
) -> Plan[CountedLines | None]:
    spec = countable_case(session, case, preferred=traced)
    # A first call may autotune or warm a graph up, which the timed ones do not.
    first = yield Step("call", p.CountLines(spec, 1))
    log.note(*(each for each in first.findings if each.effect == "warn"))
    return count_lines(session, spec)


def _trace(session: Session, spec: Spec) -> Plan[p.Observation | None]:
    """Time and trace the case. Return None if it could not be timed."""
    if obstacle := session.sizes.obstacle(spec):
        raise StoppedError([obstacle])
    timing = partial(time_case, session, session.sizes.case(spec), ["empty", "read"])
    if not (yield Step("timing", timing, (spec,))).benchmarks:
        return None
    outcome = yield Step("call", p.Timeline(spec))
    if outcome.passed and not any(outcome.observation.timelines):
        message = "The profiler sees no GPU activity, so there is no timeline."
        yield note(Finding("check-skipped", message, "warn"))
    return outcome.observation if outcome.passed else None
