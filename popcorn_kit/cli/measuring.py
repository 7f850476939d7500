"""The commands that explain times. Each imports its use case late, to keep --help quick."""

from pathlib import Path
from typing import Annotated

import typer

from popcorn_kit.cli import common
from popcorn_kit.cli.common import (
    DeviceOption,
    ForceOption,
    JsonOption,
    OnOption,
    ProblemOption,
    TimeoutOption,
    out,
)
from popcorn_kit.findings import verdict_of
from popcorn_kit.options import DEFAULT_ROUNDS, DEFAULT_TIMEOUT, Options
from popcorn_kit.render.json_view import comparison_json, document, profile_json


def compare(
    a: Annotated[Path, typer.Argument(help="The submission to beat.")],
    b: Annotated[Path, typer.Argument(help="The challenger.")],
    rounds: Annotated[
        int, typer.Option(metavar="N", help="Fresh processes for each file.")
    ] = DEFAULT_ROUNDS,
    official: Annotated[
        bool, typer.Option("--official", help="Compare files that pass the official check alone.")
    ] = False,
    problem: ProblemOption = None,
    device: DeviceOption = None,
    on: OnOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    json: JsonOption = False,
) -> None:
    """Say whether B is faster than A on the scored cases."""
    from popcorn_kit.cli.remembering import numbers_of
    from popcorn_kit.compare import compare
    from popcorn_kit.render.comparison import show_comparison

    with common.interruptible(json), common.progress() as progress:
        options = Options(problem, device, timeout, progress, on=on)
        comparison = compare(a, b, options, rounds=rounds, official_only=official)
    runs = numbers_of("compare", comparison, json)
    if json:
        print(document(**comparison_json(comparison), runs=runs))
    else:
        show_comparison(out, comparison)
    verdicts = [*(each.verdict for each in comparison.results), verdict_of(comparison.findings)]
    raise typer.Exit(common.PASSED if comparison.speedup else common.exit_code(verdicts))


def profile(
    file: Annotated[Path, typer.Argument(help="The submission.")],
    case: Annotated[
        str, typer.Option(metavar="SPEC", help="'size: 4096; seed: 1', or scored.")
    ] = "scored",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Where to keep the trace and report."),
    ] = None,
    no_ncu: Annotated[bool, typer.Option("--no-ncu", help="Skip Nsight Compute.")] = False,
    force: ForceOption = False,
    problem: ProblemOption = None,
    device: DeviceOption = None,
    on: OnOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    json: JsonOption = False,
) -> None:
    """Show the kernels that run, and what limits them."""
    from popcorn_kit.cli.remembering import numbers_of
    from popcorn_kit.profile import profile
    from popcorn_kit.render.profile import show_profile

    with common.interruptible(json), common.progress() as progress:
        options = Options(problem, device, timeout, progress, on=on)
        found = profile(
            file, options, case=case, folder=output, force=force, with_counters=not no_ncu
        )
    runs = numbers_of("profile", found, json)
    if json:
        print(document(**profile_json(found), runs=runs))
    else:
        show_profile(out, found)
    raise typer.Exit(common.exit_code([found.result.verdict]))
