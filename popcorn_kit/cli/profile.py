"""`pk profile`."""

from pathlib import Path
from typing import Annotated

import typer

from popcorn_kit.cli.shared.arguments import (
    BriefOption,
    CardOption,
    DeviceOption,
    ForceOption,
    JsonOption,
    NoteOption,
    OnOption,
    ProblemOption,
    TimeoutOption,
)
from popcorn_kit.cli.shared.console import out, print_json, progress_display
from popcorn_kit.cli.shared.exit_codes import exit_code, interruptible
from popcorn_kit.model.context import RunContext
from popcorn_kit.options import DEFAULT_TIMEOUT, Options
from popcorn_kit.render.json_view import profile_json


def profile(
    file: Annotated[Path, typer.Argument(help="The submission.")],
    case: Annotated[
        str, typer.Option(metavar="SPEC", help="Like 'size: 4096; seed: 1', or `scored`.")
    ] = "scored",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Where to keep the trace and report."),
    ] = None,
    no_ncu: Annotated[bool, typer.Option("--no-ncu", help="Skip Nsight Compute.")] = False,
    force: ForceOption = False,
    gpu: CardOption = None,
    note: NoteOption = None,
    problem: ProblemOption = None,
    device: DeviceOption = None,
    on: OnOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    json: JsonOption = False,
    brief: BriefOption = False,
) -> None:
    """Show the kernels that run, and what limits them."""
    json = json or brief
    from popcorn_kit.cli.shared.recording import Recorder
    from popcorn_kit.profile import profile
    from popcorn_kit.render.profile import show_profile

    with interruptible(json), progress_display() as progress:
        options, context = Options(problem, device, timeout, on=on), RunContext(progress)
        found = profile(
            file,
            options,
            case=case,
            folder=output,
            force=force,
            with_counters=not no_ncu,
            gpu=gpu,
            context=context,
        )
    runs = Recorder("profile", note, json).record_and_announce(found)
    if json:
        print_json(brief, **profile_json(found), runs=runs)
    else:
        show_profile(out, found)
    raise typer.Exit(exit_code([found.result.verdict]))
