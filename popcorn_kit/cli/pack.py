"""`pk pack`."""

from pathlib import Path
from typing import Annotated

import typer

from popcorn_kit.cli.shared.arguments import (
    BriefOption,
    DeviceOption,
    ForceOption,
    FullOption,
    GpuOption,
    JsonOption,
    OnOption,
    OutputOption,
    ProblemOption,
    TimeoutOption,
)
from popcorn_kit.cli.shared.console import out, print_json, progress_display
from popcorn_kit.cli.shared.exit_codes import exit_code, interruptible
from popcorn_kit.model.context import RunContext
from popcorn_kit.options import DEFAULT_TIMEOUT, Options
from popcorn_kit.render.json_view import result_json
from popcorn_kit.render.text import say

_CAVEATS = {"pass": "", "partial": ", tested in part", "not-run": ", untested"}


def pack(
    file: Annotated[Path, typer.Argument(help="The submission.")],
    output: OutputOption = None,
    gpu: GpuOption = None,
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Only apply the server's rules; do not run it.")
    ] = False,
    site: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="SITE",
            help="popcorn, tensara or sol-execbench; by default the problem's.",
        ),
    ] = None,
    force: ForceOption = False,
    full: FullOption = False,
    problem: ProblemOption = None,
    device: DeviceOption = None,
    on: OnOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    json: JsonOption = False,
    brief: BriefOption = False,
) -> None:
    """Write the one file that the problem's site takes, and test it."""
    json = json or brief
    from popcorn_kit.pack import SITES, pack
    from popcorn_kit.render.results import REMEDIES, show_findings, show_result

    with interruptible(json), progress_display() as progress:
        options, context = Options(problem, device, timeout, on=on, full=full), RunContext(progress)
        packed = pack(
            file,
            output,
            options,
            gpu=gpu,
            check=not no_check,
            force=force,
            site=site,
            context=context,
        )
    result = packed.result
    if json:
        fields = result_json(result)
        if not packed.checked and packed.output:  # passing the rules alone is not a pass
            fields |= {"verdict": "not-run", "official": "not-run"}
        written = packed.output and str(packed.output)
        print_json(brief, output=written, gpu=packed.gpu, notes=packed.notes, results=[fields])
    else:
        show = show_result if packed.checked else show_findings
        show(out, result)
        if packed.output:
            caveat = _CAVEATS[result.verdict if packed.checked else "not-run"]
            board = f"{result.board or result.problem} on {packed.gpu}"
            board = SITES.get(packed.site, board)
            say(out, f"Wrote {packed.output} for {board}{caveat}.")
        else:
            say(out, ("Nothing was written.", "bold red"), f" {REMEDIES[result.verdict]}")
        for note in packed.notes:
            say(out, note)
    raise typer.Exit(exit_code([result.verdict]))
