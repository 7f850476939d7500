"""Profile a submission: check one case, time it, trace it, and read the counters."""

from dataclasses import replace
from pathlib import Path

from popcorn_kit.base.files import require_free, write_together
from popcorn_kit.base.paths import make_state_folder, state_folder
from popcorn_kit.commands.profile import nsight
from popcorn_kit.commands.profile.conclusion import conclude
from popcorn_kit.commands.profile.timeline import typical_call
from popcorn_kit.engine.evaluate import interruptible, running
from popcorn_kit.engine.result_builder import ResultBuilder
from popcorn_kit.engine.sampling.samples import time_case
from popcorn_kit.engine.session import Session
from popcorn_kit.errors import KitError, unusable
from popcorn_kit.model import protocol as p
from popcorn_kit.model.cases import Spec
from popcorn_kit.model.findings import Finding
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
    traced, nsight_run = None, nsight.NsightRun()
    with interruptible(builder):
        with running(builder) as session:
            traced = _trace(session, builder, spec)
        if traced and with_counters:
            options.progress(f"{path}: reading counters")
            nsight_run = nsight.count(submission, options, spec)
            builder.add(nsight_run.findings)
    contents = {"trace": traced.trace.encode() if traced else b"", "report": nsight_run.report}
    files = _saved(
        {kind: (outputs[kind], data) for kind, data in contents.items() if data}, builder
    )
    result = replace(builder.result(), score_us=None)  # one checked case does not earn a score
    if not (traced and result.environment):
        return Profile(result)
    (benchmark,) = result.benchmarks
    stages = typical_call(traced.timelines)
    conclusion = conclude(benchmark, stages, nsight_run.counters, result.environment)
    return Profile(result, stages, nsight_run.counters, benchmark.floor, conclusion, files)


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


def _trace(session: Session, builder: ResultBuilder, spec: Spec) -> p.Observation | None:
    """Time and trace the case. Return None if it could not be timed on a GPU."""
    session.require_direct_calls()
    case = session.case(spec)
    if not case.legal:
        raise KitError(f"That case is not legal. Legal inputs: {session.client.contract.legal}.")
    builder.add(session.load(line_info=True))
    if not session.client.on_gpu:
        builder.add([Finding("needs-gpu", "A profile needs a GPU, and none is in use.", "not-run")])
        return None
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
