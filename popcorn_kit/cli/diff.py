"""`pk diff`."""

from pathlib import Path
from typing import Annotated

import typer

from popcorn_kit.base.files import require_free, write_atomically
from popcorn_kit.cli.shared.arguments import (
    BriefOption,
    CardOption,
    DeviceOption,
    ExactOption,
    ForceOption,
    FullOption,
    JsonOption,
    OnOption,
    ProblemOption,
    TimeoutOption,
)
from popcorn_kit.cli.shared.console import out, print_json, warn
from popcorn_kit.cli.shared.each_file import run_with_progress
from popcorn_kit.cli.shared.exit_codes import INTERRUPTED, exit_code
from popcorn_kit.errors import KitError, unusable
from popcorn_kit.model.findings import OUTSIDE_CONTRACT, PASS_OR_PARTIAL, Finding
from popcorn_kit.model.result import Result
from popcorn_kit.options import DEFAULT_TIMEOUT, Options
from popcorn_kit.render import results as view
from popcorn_kit.render.json_view import partial_result_json
from popcorn_kit.render.text import counted, percent, say


def diff(
    file: Annotated[Path, typer.Argument(help="The submission.")],
    case: Annotated[
        str | None,
        typer.Option(
            metavar="SPEC",
            help="Like 'size: 48; seed: 1', or `scored`. Default: the first case that differs.",
        ),
    ] = None,
    png: Annotated[
        Path | None, typer.Option("--png", "-o", help="Where to save the error map.")
    ] = None,
    force: ForceOption = False,
    exact: ExactOption = False,
    full: FullOption = False,
    gpu: CardOption = None,
    problem: ProblemOption = None,
    device: DeviceOption = None,
    on: OnOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    json: JsonOption = False,
    brief: BriefOption = False,
) -> None:
    """Show where and how the output differs from the reference."""
    json = json or brief
    from popcorn_kit.diff import diff

    if png and png.suffix.lower() != ".png":
        raise KitError(f"The error map is a PNG, so {png.name!r} must end in .png.")
    if png:
        require_free(png, force)
    options = Options(
        problem, device, timeout, build="exact" if exact else "quick", on=on, full=full
    )
    result, interrupted = run_with_progress(
        lambda path, context: diff(path, case, options, gpu=gpu, context=context), file
    )
    saved = _save_map(result, png)
    if json:
        print_json(brief, results=[partial_result_json(result)], png=saved and str(saved))
    else:
        view.show_heading(out, result)
        view.show_findings(out, result, with_maps=True)
        if saved:
            say(out, f"The error map is in {saved}", indent=2)
        elif result.verdict in PASS_OR_PARTIAL and not any(
            map(_is_outside_contract, result.findings)
        ):
            used = result.tolerance_used
            margin = "" if used is None else f", using at most {percent(used)} of the tolerance"
            say(out, f"No difference on {counted(result.cases_run, 'case')}{margin}.", indent=2)
        if result.verdict != "pass":
            view.show_coverage(out, result)
    raise typer.Exit(INTERRUPTED if interrupted else exit_code([result.verdict]))


def _is_outside_contract(warning: Finding) -> bool:
    """Whether a warning is about a failure on an input that is not legal."""
    return warning.trigger == OUTSIDE_CONTRACT


def _save_map(result: Result, png: Path | None) -> Path | None:
    mapped = [f.difference for f in result.findings if f.difference and f.difference.map]
    if not mapped:
        return None
    from popcorn_kit.base.paths import make_state_path
    from popcorn_kit.render.error_map_image import error_map_png

    try:
        png = png or make_state_path("diffs", f"{result.problem}-{Path(result.file).stem}.png")
        write_atomically(png, error_map_png(mapped[0], result.problem))
    except OSError as error:
        warn(f"The error map was not saved. {unusable(error)}")
        return None
    return png
