"""Profile a submission: check one case, time it, trace it, and read the counters."""

from dataclasses import replace
from pathlib import Path

from popcorn_kit.base.files import require_free, write_together
from popcorn_kit.base.paths import make_state_folder, state_folder
from popcorn_kit.commands.profile import nsight
from popcorn_kit.commands.profile.advice import advise
from popcorn_kit.commands.profile.conclusion import conclude
from popcorn_kit.commands.profile.timeline import typical_call
from popcorn_kit.engine.beside_gpu import emulate
from popcorn_kit.engine.evaluate import interruptible, running
from popcorn_kit.engine.lines import count_lines, countable_case, launch_briefly
from popcorn_kit.engine.result_builder import ResultBuilder
from popcorn_kit.engine.sampling.samples import time_case
from popcorn_kit.engine.session import Session
from popcorn_kit.errors import KitError, unusable
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.findings import Finding
from popcorn_kit.model.lines import CountedLines
from popcorn_kit.model.profile import Profile
from popcorn_kit.options import Options
from popcorn_kit.source.submission import Submission, read_submission

_SUFFIXES = {"trace": ".trace.json", "report": ".ncu-rep"}


def profile(
    path: str | Path,
    options: Options | None = None,
    *,
    case: str = "scored",
    folder: str | Path | None = None,
    force: bool = False,
    with_counters: bool = True,
) -> Profile:
    """Profile one case. The trace and the report go to `folder`, or else to the state folder."""
    path = Path(path)
    folder = None if folder is None else Path(folder)
    options = options or Options()
    submission = read_submission(path, options.problem)
    spec = submission.problem.case(case)
    outputs = _output_paths(submission, folder)
    for kind in ("trace", "report") if with_counters else ("trace",):
        require_free(outputs[kind], force or folder is None, "Name another folder with -o")
    builder = ResultBuilder(submission, options, official=False)
    if submission.flaw:
        builder.add([submission.flaw])
        return Profile(builder.result())
    traced, counted, nsight_run = None, None, nsight.NsightRun()
    may_replace = case == "scored"
    with interruptible(builder):
        with running(builder) as session:
            _load(session, builder, spec)
            if session.client.on_gpu:
                traced = _trace(session, builder, spec)
            else:
                counted = _check_and_count(session, builder, spec, may_replace)
        if traced and (submission.has_cuda or submission.triton_kernels):
            counted = _count_beside_gpu(builder, spec, may_replace)
        if traced and with_counters:
            options.progress(f"{path}: reading counters")
            nsight_run = nsight.count(submission, options, spec)
            builder.add(nsight_run.findings)
    contents = {"trace": traced.trace.encode() if traced else b"", "report": nsight_run.report}
    files = _saved(
        {kind: (outputs[kind], data) for kind, data in contents.items() if data}, builder
    )
    result = replace(builder.result(), score_us=None)  # one checked case does not earn a score
    counted = counted and replace(counted, advice=advise(counted.lines))
    if not (traced and result.environment):
        return Profile(result, conclusion=counted.advice if counted else "", counted=counted)
    (benchmark,) = result.benchmarks
    stages = typical_call(traced.timelines)
    conclusion = conclude(benchmark, stages, nsight_run.counters, result.environment)
    conclusion = f"{conclusion} {counted.advice if counted else ''}".strip()
    return Profile(result, stages, nsight_run.counters, benchmark.floor, conclusion, files, counted)


def _saved(files: dict[str, tuple[Path, bytes]], builder: ResultBuilder) -> dict[str, str]:
    """Write the files, and return their paths by kind. A failure costs only the files."""
    try:
        if any(path.is_relative_to(state_folder()) for path, _ in files.values()):
            make_state_folder()
        write_together(dict(files.values()))
    except OSError as error:
        builder.add(
            [Finding("check-skipped", f"The trace was not saved. {unusable(error)}", "warn")]
        )
        return {}
    return {kind: str(path) for kind, (path, _) in files.items()}


def _output_paths(submission: Submission, folder: Path | None) -> dict[str, Path]:
    if folder and folder.exists() and not folder.is_dir():
        raise KitError(f"{folder} is a file. Name a folder with -o.")
    stem = submission.path.stem if folder else f"{submission.path.stem}-{submission.sha256[:8]}"
    chosen = folder or state_folder() / "profiles"
    return {kind: chosen / f"{stem}{suffix}" for kind, suffix in _SUFFIXES.items()}


def _load(session: Session, builder: ResultBuilder, spec: Spec) -> None:
    session.require_direct_calls()
    if not session.case(spec).legal:
        raise KitError(f"That case is not legal. Legal inputs: {session.client.contract.legal}.")
    builder.add(session.load(line_info=True))


def _check_and_count(
    session: Session, builder: ResultBuilder, spec: Spec, may_replace: bool
) -> CountedLines | None:
    """Without a GPU: check the case, or a test if it is too large, and count the lines."""
    spec = countable_case(session, spec, may_replace)
    for case in session.affordable([spec]) or session.runnable(session.problem.judged[:1]):
        response = session.run(p.Official(case.spec))
        builder.add(response.findings)
        if response.failed:
            return None
        builder.cases_run = 1
    if session.emulates and (counted := count_lines(session, spec)):
        return counted
    message = (
        "None of the file's own lines ran in a kernel. A profile of a library's kernels, such as "
        "torch's or CUB's, needs a GPU."
    )
    builder.add([Finding("needs-gpu", message, "not-run")])
    return None


def _count_beside_gpu(builder: ResultBuilder, spec: Spec, may_replace: bool) -> CountedLines | None:
    def count(session: Session) -> CountedLines | None:
        countable = countable_case(session, spec, may_replace)
        # A first call may autotune or warm a graph up, which the timed ones do not.
        first = launch_briefly(session, countable)
        builder.add(each for each in first if each.effect == "warn")
        return count_lines(session, countable)

    builder.options.progress(f"{builder.submission.path}: counting in the emulator")
    return emulate(builder, count, "The lines were not counted.")


def _trace(session: Session, builder: ResultBuilder, spec: Spec) -> p.Observation | None:
    """Time and trace the case. Return None if it could not be timed."""
    case = session.case(spec)
    builder.add(replace(finding, effect="not-run") for finding in session.skipped([spec]))
    with session.client.exclusive():
        if session.runnable([spec]):
            time_case(session, builder, case, ["empty", "read"])
        if not builder.benchmarks:
            return None
        builder.cases_run = 1
        response = session.run(p.Timeline(spec))
    builder.add(response.findings)
    if not any(response.observation.timelines):
        message = "The profiler sees no GPU activity, so there is no timeline."
        builder.add([Finding("check-skipped", message, "warn")])
    return response.observation
