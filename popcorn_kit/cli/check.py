"""`pk check`."""

from pathlib import Path
from typing import Annotated

import typer

from popcorn_kit.cli.shared.arguments import (
    BriefOption,
    CardOption,
    CaseOption,
    DeviceOption,
    ExactOption,
    FullOption,
    JsonOption,
    NoteOption,
    OnOption,
    PathsArgument,
    ProblemOption,
    TimeoutOption,
)
from popcorn_kit.model.context import RunContext
from popcorn_kit.options import DEFAULT_TIMEOUT, Options


def check(
    paths: PathsArgument,
    official: Annotated[
        bool, typer.Option("--official", help="Let the official verdict set the exit code.")
    ] = False,
    no_bench: Annotated[bool, typer.Option("--no-bench", help="Skip the timing.")] = False,
    sanitize: Annotated[
        bool,
        typer.Option("--sanitize", help="Also run compute-sanitizer and the emulator's checks."),
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Check again on every save.")] = False,
    exact: ExactOption = False,
    full: FullOption = False,
    gpu: CardOption = None,
    case: CaseOption = None,
    note: NoteOption = None,
    problem: ProblemOption = None,
    device: DeviceOption = None,
    on: OnOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    json: JsonOption = False,
    brief: BriefOption = False,
) -> None:
    """Apply the server's rules, check the results, and time the scored case."""
    json = json or brief
    from popcorn_kit.check import Result, check
    from popcorn_kit.cli.shared.each_file import run_each_file, usable_submissions
    from popcorn_kit.cli.shared.recording import Recorder

    options = Options(
        problem, device, timeout, build="exact" if exact else "quick", on=on, full=full
    )

    def run(path: Path, context: RunContext) -> Result:
        return check(
            path,
            options,
            bench=not no_bench,
            sanitize=sanitize,
            official_only=official,
            cases=case or (),
            gpu=gpu,
            context=context,
        )

    recorder = Recorder("check", note, json, brief)
    if watch:
        from popcorn_kit.cli.shared.watch import watch_until_stopped
        from popcorn_kit.source.submission import find_submissions

        # An unusable file raises if it was named. If found in a folder, it is watched until fixed.
        usable_submissions(paths, problem)
        watch_until_stopped(find_submissions(paths, problem), run, options, recorder)
    raise typer.Exit(run_each_file(recorder, paths, run, problem, official))
