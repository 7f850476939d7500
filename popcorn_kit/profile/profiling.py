"""The order of a profile: check one case, time it, trace it, and read the counters."""

from dataclasses import replace
from pathlib import Path

from popcorn_kit import protocol as p
from popcorn_kit.check.evaluation import interruptible, running
from popcorn_kit.check.ledger import Ledger
from popcorn_kit.check.official import time_case
from popcorn_kit.errors import KitError
from popcorn_kit.files import require_free, write_whole
from popcorn_kit.findings import Finding
from popcorn_kit.options import Options
from popcorn_kit.paths import make_state_folder, state_folder
from popcorn_kit.profile import nsight
from popcorn_kit.profile.conclusion import conclude
from popcorn_kit.profile.timeline import typical_call
from popcorn_kit.profiles import Profile
from popcorn_kit.session import Session
from popcorn_kit.specs import Spec
from popcorn_kit.submission import Submission, read_submission

_SUFFIXES = {"trace": ".trace.json", "report": ".ncu-rep"}


def profile(
    path: Path,
    options: Options | None = None,
    *,
    case: str = "scored",
    folder: Path | None = None,
    force: bool = False,
    with_counters: bool = True,
) -> Profile:
    """The trace and the report go into `folder`, by default one of the kit's."""
    options = options or Options()
    submission = read_submission(path, options.problem)
    spec = submission.problem.case(case)
    targets = _targets(submission, folder)
    for kind in ("trace", "report")[: 1 + with_counters]:
        require_free(targets[kind], force or folder is None, "Name another folder with -o")
    ledger = Ledger(submission, options, official=False)
    if submission.flaw:
        ledger.add([submission.flaw])
        return Profile(ledger.result())
    traced, counted = None, nsight.Counted()
    with interruptible(ledger):
        with running(ledger) as session:
            traced = _trace(session, ledger, spec)
        if traced and with_counters:
            options.progress(f"{path}: reading counters")
            counted = nsight.count(submission, options, spec)
            ledger.add(counted.findings)
    result = replace(ledger.result(), score_us=None)  # one case's check is no ground for a score
    if not (traced and result.environment):
        return Profile(result)
    (benchmark,) = result.benchmarks
    files = {}
    if folder is None:
        make_state_folder()
    for kind, content in (("trace", traced.trace.encode()), ("report", counted.report)):
        if content:
            write_whole(targets[kind], content)
            files[kind] = str(targets[kind])
    stages = typical_call(traced.timelines)
    conclusion = conclude(benchmark, stages, counted.counters, result.environment)
    return Profile(result, stages, counted.counters, benchmark.floor, conclusion, files)


def _targets(submission: Submission, folder: Path | None) -> dict[str, Path]:
    if folder and folder.exists() and not folder.is_dir():
        raise KitError(f"{folder} is a file. Name a folder with -o.")
    stem = submission.path.stem if folder else f"{submission.path.stem}-{submission.sha256[:8]}"
    chosen = folder or state_folder() / "profiles"
    return {kind: chosen / f"{stem}{suffix}" for kind, suffix in _SUFFIXES.items()}


def _trace(session: Session, ledger: Ledger, spec: Spec) -> p.Observation | None:
    session.require_own_calls()
    case = session.case(spec)
    if not case.legal:
        raise KitError(f"That case is not legal. Legal inputs: {session.link.contract.legal}.")
    ledger.add(session.load(line_info=True))
    if not session.link.on_gpu:
        ledger.add([Finding("needs-gpu", "A profile needs a GPU, and none is in use.", "not-run")])
        return None
    ledger.add(replace(finding, effect="not-run") for finding in session.skipped([spec]))
    with session.link.exclusive():
        if session.runnable([spec]):
            time_case(session, ledger, case, ["empty", "read"])
        if not ledger.benchmarks:
            return None
        ledger.cases_run = 1
        outcome = session.run(p.Timeline(spec))
    ledger.add(outcome.findings)
    if not any(outcome.seen.timelines):
        message = "The profiler sees no GPU activity, so there is no timeline."
        ledger.add([Finding("check-skipped", message, "warn")])
    return outcome.seen
