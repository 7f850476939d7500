"""Running `pk check` or `pk bench` on each file that was named."""

from collections.abc import Callable
from pathlib import Path

from popcorn_kit.cli.shared.console import out, print_json, progress_display, show_error
from popcorn_kit.cli.shared.exit_codes import FAILED, INTERRUPTED, UNUSABLE, exit_code
from popcorn_kit.cli.shared.recording import Recorder, recorded_json
from popcorn_kit.errors import KitError
from popcorn_kit.model.context import RunContext
from popcorn_kit.model.result import Result
from popcorn_kit.render import results as view


def run_each_file(
    recorder: Recorder,
    paths: list[Path],
    run: Callable[[Path, RunContext], Result],
    problem: str | None,
    official_only: bool = False,
    export: Callable[[list[Result]], list[str]] = lambda results: [],
) -> int:
    """Run, show and record each submission under `paths`, and return the exit code."""
    json = recorder.json
    files, errors = usable_submissions(paths, problem)
    results, recorded = [], []
    interrupted = False
    for file in files:
        result, interrupted = run_with_progress(run, file)
        results.append(result)
        recorded.append(recorder.record_and_show(result, is_complete=not interrupted))
        if len(files) > 1 and not json:
            out.print()
        if interrupted:
            break
    errors += export(results)
    if json:
        listed = list(map(recorded_json, results, recorded))
        print_json(recorder.brief, results=listed, errors=errors)
    elif len(files) > 1:
        view.show_summary(out, results, official_only)
    verdicts = (result.gate(official_only) for result in results)
    status = exit_code(verdicts)
    for message in errors:
        show_error(message)
        status = status if status == FAILED else UNUSABLE
    return INTERRUPTED if interrupted else status


def run_with_progress(run: Callable[[Path, RunContext], Result], path: Path) -> tuple[Result, bool]:
    """Run one file with a progress display. Return the result, and whether Ctrl-C cut it short."""
    from popcorn_kit.engine.runner import InterruptedRun

    try:
        with progress_display() as progress:
            return run(path, RunContext(progress)), False
    except InterruptedRun as interruption:
        return interruption.result, True


def usable_submissions(paths: list[Path], problem: str | None) -> tuple[list[Path], list[str]]:
    """Return the submissions that can be checked, and an error message for each of the others."""
    from popcorn_kit.source.submission import find_submissions, read_submission

    files, errors = [], []
    for file in find_submissions(paths, problem):
        try:
            read_submission(file, problem)
            files.append(file)
        except KitError as error:
            # A bad file that the user named ends the command. One found in a folder does not.
            if file in paths:
                raise
            errors.append(str(error))
    return files, errors
